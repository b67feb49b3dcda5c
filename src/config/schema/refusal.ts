import type { z } from 'zod';
import { headerValue, settableHeaderName, status } from './http.js';
import { anyText, named, section } from './parts.js';

export const refusal = section('under refusal', {
  status: status.optional().describe('In place of 429 or 503.'),
  headers: named(headerValue, settableHeaderName).optional().describe('Added to the reply, or replacing its own.'),
  body: anyText.optional().describe('In place of the problem body. Plain text unless `headers` sets Content-Type.'),
}).meta({ id: 'Refusal', description: 'Overrides parts of a refusal. Retry-After and Cache-Control are kept.' });

export type CustomRefusal = z.output<typeof refusal>;

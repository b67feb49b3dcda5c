import { z } from 'zod';
import { fileSchema } from './schema/file.js';

/** The config's JSON Schema, for editors. The reference in the docs is made from it too. */
export function jsonSchema(): object {
  const settings = z.toJSONSchema(fileSchema, { io: 'input', target: 'draft-7' });
  // Included files may hold the routes, and may themselves have none.
  return { title: 'Weir config', ...settings, required: [], patternProperties: { '^x-': {} } };
}

import type { RawHeaders } from '../http/headers.js';

/** One request, as a log tells of it. */
export interface Entry {
  /** When it arrived, on the wall clock. */
  time: number;
  /** Whether the log gives only the second. */
  isCoarse: boolean;
  address: string;
  method: string;
  url: string;
  headers: RawHeaders;
  consumer: string | undefined;
  tier: string | undefined;
  status: number;
  serviceTime: number | undefined;
}

// Configs with limits that last, and ways to count what passes them.
import t from 'tap';
import { service, statusesOf } from './sockets.js';

export const { url: upstream } = await service(t);
export const MONTHLY = { algorithm: 'quota', rate: '5/month' };
const LASTING = { quota: MONTHLY, window: { algorithm: 'sliding_window', rate: '5/h' }, bucket: { rate: '5/h' } };
export const EACH_KIND = Object.entries(LASTING).map(([kind, limits]) => ({ path: `/${kind}`, limits }));

export const configOf = (routes, more) => ({ defaults: { upstream }, routes, ...more });
export const using = ({ url }, timeout = '2s') => ({ redis: { url, timeout } });
export const passing = async (gateway, count, path) =>
  (await statusesOf(count, () => gateway.send(path))).filter((status) => status === 200).length;
export const passingEach = (gateway, count) => Promise.all(EACH_KIND.map(({ path }) => passing(gateway, count, path)));
export const outages = ({ events }) => events.filter(({ msg }) => /^Redis is unavailable/.test(msg)).length;

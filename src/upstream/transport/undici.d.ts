/** undici's Client alone. Its main module also loads fetch, WebSocket and caches, which cost 9 MB and 35 ms. */
declare module 'undici/lib/dispatcher/client.js' {
  import { Client } from 'undici';
  export default Client;
}

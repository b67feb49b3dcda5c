import { METHODS as NODE_METHODS } from 'node:http';

/** Methods in real use that Node's parser does not know: Varnish's, Vault's, and the rest of IANA's registry. */
export const EXTRA_METHODS = (
  'BAN LIST REFRESH BASELINE-CONTROL CHECKIN LABEL MKREDIRECTREF MKWORKSPACE ORDERPATCH UNCHECKOUT UPDATE ' +
  'UPDATEREDIRECTREF VERSION-CONTROL'
).split(' ');

/** Every method that Weir forwards. */
export const METHODS = [...NODE_METHODS, ...EXTRA_METHODS];

// Loaded into a gateway with --import. A request with `X-Throw-In: Class.method` makes that method's next call throw.
import { Http1Stream } from '#weir/downstream/http1/stream';
import { Http1Server } from '#weir/downstream/http1/server';
import { RequestBody } from '#weir/downstream/request-body';
import { RequestContext } from '#weir/engine/request-context';
import { Exchange } from '#weir/proxy/exchange';
import { Relay } from '#weir/proxy/relay';
import { TrafficCounter } from '#weir/telemetry/traffic';
import { UpstreamRequest } from '#weir/upstream/upstream-request';

const classes = {
  Exchange,
  Http1Stream,
  Http1Server,
  RequestBody,
  RequestContext,
  Relay,
  TrafficCounter,
  UpstreamRequest,
};
const { start } = RequestContext.prototype;

RequestContext.prototype.start = function (...args) {
  const step = this.request.header('x-throw-in');
  if (step) {
    const [name, method] = step.split('.');
    const { prototype } = classes[name];
    const original = prototype[method];
    prototype[method] = () => {
      prototype[method] = original;
      process.stderr.write(`thrown in ${step}\n`);
      throw new Error(`injected into ${step}`);
    };
  }
  start.apply(this, args);
};

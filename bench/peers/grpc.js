// Answers every unary gRPC call with its own message.
import { createServer } from 'node:http2';

createServer()
  .on('stream', (stream) => {
    const chunks = [];
    stream.on('error', () => {}).on('data', (chunk) => chunks.push(chunk));
    stream.on('wantTrailers', () => stream.sendTrailers({ 'grpc-status': '0' }));
    stream.on('end', () => {
      if (stream.closed) return;
      stream.respond({ 'content-type': 'application/grpc' }, { waitForTrailers: true });
      stream.end(Buffer.concat(chunks));
    });
  })
  .listen(Number(process.argv[2]), '127.0.0.1');

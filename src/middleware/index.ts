export { ConfigError } from '../config/diagnostics/diagnostics.js';
export { createLimiter, RateLimitError, type Limiter, type LimiterSettings } from './limiter.js';
export { createMiddleware, type Middleware, type MiddlewareOptions } from './middleware.js';

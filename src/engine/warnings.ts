import type { Diagnostic, Finding } from '../config/diagnostics/diagnostics.js';
import { warningsOf } from '../config/diagnostics/warnings.js';
import { placeFindings, type LoadedConfig } from '../config/load/load.js';
import type { Config } from '../config/model.js';
import { unreachableRoutes } from '../routing/unreachable-routes.js';

/** What is valid in a config but probably not what was meant. */
export function findWarnings(config: Config): Finding[] {
  return [...unreachableRoutes(config.routes), ...warningsOf(config)];
}

export function warningsIn(loaded: LoadedConfig): Diagnostic[] {
  return placeFindings(loaded, findWarnings(loaded.config));
}

import { X509Certificate } from 'node:crypto';
import { createSecureContext, type SecureContext, type SecureContextOptions } from 'node:tls';
import type { ListenerTls } from '../config/model.js';

interface Choice {
  /** By the type of key. With an RSA and an ECDSA certificate for one name, OpenSSL picks what the client supports. */
  certificates: Map<string | undefined, ListenerTls['certificates'][number]>;
  context?: SecureContext;
}

/** A listener's certificates, by the names that they are valid for. */
export class Certificates {
  /**
   * Node adds a name's certificate to the server's own, and replaces only one with the same type of key. So where types
   * differ, a client that asks for a name needs a server that has none of its own.
   */
  readonly areMixed: boolean;
  private readonly byName = new Map<string, Choice>();
  private readonly usual: Choice;

  constructor(private readonly tls: ListenerTls) {
    const types = new Set<string | undefined>();
    let usual: Choice | undefined;
    for (const certificate of tls.certificates) {
      const parsed = new X509Certificate(certificate.cert);
      const type = parsed.publicKey.asymmetricKeyType;
      types.add(type);
      for (const name of namesOf(parsed)) {
        const choice: Choice = this.byName.get(name) ?? { certificates: new Map() };
        this.byName.set(name, choice);
        if (!choice.certificates.has(type)) choice.certificates.set(type, certificate);
        usual ??= choice;
      }
      usual ??= { certificates: new Map([[type, certificate]]) };
    }
    this.usual = usual!;
    this.areMixed = types.size > 1;
  }

  /** For a client that asks for no name, or for one that no certificate has. */
  get fallback(): SecureContextOptions {
    return this.optionsOf(this.usual);
  }

  /** Undefined if the fallback will do. A wildcard covers one label (RFC 9525, section 6.3). */
  contextFor(servername: string): SecureContext | undefined {
    const name = servername.toLowerCase().replace(/\.$/, '');
    const choice = this.byName.get(name) ?? this.byName.get(name.replace(/^[^.]+/, '*')) ?? this.usual;
    if (choice === this.usual && !this.areMixed) return undefined;
    return (choice.context ??= createSecureContext(this.optionsOf(choice)));
  }

  private optionsOf({ certificates }: Choice): SecureContextOptions {
    const all = [...certificates.values()];
    return { ...this.tls.options, cert: all.map(({ cert }) => cert), key: all.map(({ key }) => key) };
  }
}

function namesOf({ subjectAltName = '', subject = '' }: X509Certificate): string[] {
  const listed = [...subjectAltName.matchAll(/(?:^|, )DNS:([^,]+)/g)];
  return (listed.length > 0 ? listed : [...subject.matchAll(/^CN=(.+)$/gm)]).map(([, name = '']) => name.toLowerCase());
}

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
  private readonly byName = new Map<string, Choice>();

  constructor(private readonly tls: ListenerTls) {
    for (const certificate of tls.certificates.length > 1 ? tls.certificates : []) {
      const parsed = new X509Certificate(certificate.cert);
      const type = parsed.publicKey.asymmetricKeyType;
      for (const name of namesOf(parsed)) {
        const choice: Choice = this.byName.get(name) ?? { certificates: new Map() };
        this.byName.set(name, choice);
        if (!choice.certificates.has(type)) choice.certificates.set(type, certificate);
      }
    }
  }

  /** For a client that asks for no name, or for one that no certificate has. */
  get fallback(): SecureContextOptions {
    return { ...this.tls.options, ...this.tls.certificates[0] };
  }

  /** Undefined stands for the fallback. A wildcard covers one label (RFC 9525, section 6.3). */
  contextFor(servername: string): SecureContext | undefined {
    const name = servername.toLowerCase().replace(/\.$/, '');
    const choice = this.byName.get(name) ?? this.byName.get(name.replace(/^[^.]+/, '*'));
    if (!choice || choice.context) return choice?.context;
    const all = [...choice.certificates.values()];
    const [cert, key] = [all.map(({ cert }) => cert), all.map(({ key }) => key)];
    return (choice.context = createSecureContext({ ...this.tls.options, cert, key }));
  }
}

function namesOf({ subjectAltName = '', subject = '' }: X509Certificate): string[] {
  const listed = [...subjectAltName.matchAll(/(?:^|, )DNS:([^,]+)/g)];
  return (listed.length > 0 ? listed : [...subject.matchAll(/^CN=(.+)$/gm)]).map(([, name = '']) => name.toLowerCase());
}

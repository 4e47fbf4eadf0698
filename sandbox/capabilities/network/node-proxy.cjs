// Preloaded into Node, which in older versions ignores the proxy variables: sends each
// connection to another host through the sandbox's proxy. A convenience; it enforces nothing.
'use strict';
const net = require('net');
const tls = require('tls');
const { Duplex } = require('stream');

const OWN_HOSTS = ['localhost', '127.0.0.1', '::1', '::', '0.0.0.0'];

function isDirect(host) {
  const names = [...OWN_HOSTS, ...(process.env.no_proxy || '').split(/[, ]+/)];
  return names.some((name) => name === '*' || host === name || host.endsWith(`.${name}`));
}

// The proxy and the destination, or null if this call is not for the proxy.
function route(options) {
  const proxy = /^http:\/\/(127\.0\.0\.1):(\d+)\/?$/.exec(process.env.https_proxy || '');
  const host = String(options.host || 'localhost').toLowerCase();
  if (!proxy || options.path || options.socket || !options.port || isDirect(host)) return null;
  if (!/^[\w.:-]+$/.test(host)) return null;
  const authority = `${net.isIPv6(host) ? `[${host}]` : host}:${Number(options.port)}`;
  return { host: proxy[1], port: Number(proxy[2]), authority };
}

const connectDirectly = net.Socket.prototype.connect;
net.Socket.prototype.connect = function connect(...given) {
  const [options, callback] = Array.isArray(given[0]) ? given[0] : net._normalizeArgs(given);
  const proxy = this.encrypted ? null : route(options);
  if (!proxy) return connectDirectly.apply(this, given);

  // The program hears of the connection only once the proxy has agreed, and never sees its answer.
  const { authority, ...address } = proxy;
  const request = Buffer.from(`CONNECT ${authority} HTTP/1.1\r\nHost: ${authority}\r\n\r\n`);
  this.emit = (event, ...details) => {
    if (event === 'connect') {
      this._write(request, 'buffer', () => {}); // ahead of whatever the program has queued
      this._read();
    }
    return ['connect', 'ready'].includes(event) || Duplex.prototype.emit.call(this, event, ...details);
  };
  let answer = Buffer.alloc(0);
  this.push = (data) => {
    if (data) answer = Buffer.concat([answer, data]);
    const end = answer.indexOf('\r\n\r\n');
    if (data && end < 0) return true;
    delete this.push;
    delete this.emit;
    const status = answer.toString('latin1').split('\r\n')[0].replace(/^\S+ /, '');
    if (!status.startsWith('200')) {
      const error = new Error(`connect ${authority}: ${status || 'the proxy hung up'}`);
      this.destroy(Object.assign(error, { code: 'ECONNREFUSED', syscall: 'connect' }));
      return false;
    }
    this.emit('connect');
    this.emit('ready');
    return answer.length === end + 4 || this.push(answer.subarray(end + 4));
  };
  return connectDirectly.call(this, address, callback || undefined);
};

const secureDirectly = tls.connect;
tls.connect = function connect(...given) {
  const [place, callback] = net._normalizeArgs(given);
  const options = Object.assign({}, place, ...given.filter((one) => typeof one === 'object'));
  if (!route(options)) return secureDirectly.apply(this, given);

  // Given a plain socket, TLS would read its descriptor itself, and meet the proxy's answer.
  const plain = net.connect({ host: options.host, port: options.port });
  const socket = new Duplex({
    read: () => plain.resume(),
    write: (data, _, done) => plain.write(data, () => done()),
    final: (done) => plain.end(() => done()),
    destroy: (error, done) => done(error, plain.destroy()),
  });
  plain.on('data', (data) => socket.push(data) || plain.pause());
  plain.on('end', () => socket.push(null));
  const secure = secureDirectly({ ...options, socket }, callback || undefined);
  plain.on('error', (error) => secure.destroy(error));
  if (options.timeout) secure.setTimeout(options.timeout);
  for (const method of ['ref', 'unref']) secure[method] = () => plain[method]() && secure;
  return secure;
};

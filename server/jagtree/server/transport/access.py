"""Authentication by bearer token and TLS. Both reread their files, so rotation needs no restart."""

import hmac
import logging
import ssl
from pathlib import Path

import grpc

from jagtree.core.errors import InvalidArgumentError
from jagtree.core.wire.tokens import HEADER, SCHEME, read_secret, read_tokens, scan_tokens
from jagtree.server.transport.grpc_core import Headers

log = logging.getLogger(__name__)

_STALE_MOUNT = (
    "revoking every token: the token file was replaced, but its mount still shows the old one. "
    "Mount its folder instead, and restart"
)


class Tokens:
    def __init__(self, path: Path) -> None:
        self._path, self._problem = path, ""
        self._accepted = [token.encode() for token in read_tokens(path)]
        self._had_links = path.stat().st_nlink > 0  # some file systems always report 0 links
        if not self._accepted:
            raise InvalidArgumentError(f"--token-file {path} has no token")

    def authenticate(self, headers: Headers) -> bool:
        for key, value in headers:
            if key == HEADER and isinstance(value, str):
                given = value[len(SCHEME) :].encode(errors="replace")
                matches = [hmac.compare_digest(given, token) for token in self._accepted]
                return any(matches) and value[: len(SCHEME)].lower() == SCHEME.lower()
        return False

    def refresh(self) -> None:
        accepted, problem = self._rescan()
        if problem and problem != self._problem:
            log.error("%s", problem)
        self._problem = problem
        if accepted != self._accepted:
            self._accepted = accepted
            log.info("the token file changed", extra={"tokens": len(accepted)})

    def _rescan(self) -> tuple[list[bytes], str]:
        """The tokens to accept now, and what to log. An empty file revokes every token."""
        try:
            if self._is_stale_mount():
                return [], _STALE_MOUNT
            tokens, error = scan_tokens(self._path)
        except OSError as unreadable:
            return self._accepted, f"keeping the old tokens: {unreadable}"
        if error and not tokens:
            return self._accepted, f"keeping the old tokens: {error}"
        # One malformed line must not keep a token valid that was removed from another line.
        return [token.encode() for token in tokens], f"skipping a line: {error}" if error else ""

    def _is_stale_mount(self) -> bool:
        """Whether the path is a bind mount of a file that has since been replaced or deleted."""
        # Checked twice, since one stat can race with an ordinary rename.
        return self._had_links and not any(self._path.stat().st_nlink for _ in range(2))


class Certificates:
    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._seen = self._read()
        self._check()

    def credentials(self) -> grpc.ServerCredentials:
        mutual = self._client_ca is not None
        # grpcio's stubs omit that the callback may return None.
        return grpc.dynamic_ssl_server_credentials(self._configuration(), self._renewed, mutual)  # type: ignore[arg-type]

    def _renewed(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC calls this before each handshake. None keeps the certificates in use."""
        try:
            if (found := self._read()) == self._seen:
                return None
            self._seen = found
            self._check()
        except (OSError, InvalidArgumentError) as error:
            log.error("keeping the old certificates: %s", error)
            return None
        log.info("the certificates changed")
        return self._configuration()

    def _configuration(self) -> grpc.ServerCertificateConfiguration:
        key, cert, client_ca = self._seen
        return grpc.ssl_server_certificate_configuration([(key, cert)], client_ca)

    def _read(self) -> tuple[bytes, bytes, bytes | None]:
        client_ca = read_secret(self._client_ca) if self._client_ca else None
        return read_secret(self._key), read_secret(self._cert), client_ca

    def _check(self) -> None:
        """Validates the files, since gRPC would only report that it cannot bind."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        problem = "--tls-cert and --tls-key are not a PEM certificate and its unencrypted key"
        try:
            context.load_cert_chain(self._cert, self._key, password="")
            if self._client_ca:
                problem = "--tls-client-ca holds no PEM certificate"
                context.load_verify_locations(self._client_ca)
        except ssl.SSLError:
            raise InvalidArgumentError(problem) from None

"""Who may call: bearer tokens and TLS. Both follow their files, so they rotate with no restart."""

import hmac
import logging
import ssl
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import grpc

from jagtree.core.errors import InvalidArgumentError
from jagtree.core.wire.tokens import HEADER, SCHEME, read_tokens, scan_tokens
from jagtree.server.settings import Settings

log = logging.getLogger(__name__)

_ORPHANED = (
    "revoking every token: the token file was replaced, but its mount still shows the old one. "
    "Mount its folder instead, and restart"
)


class Tokens:
    def __init__(self, path: Path) -> None:
        self._path, self._problem = path, ""
        self._had_links = path.stat().st_nlink > 0  # some file systems never count any
        self._accepted = [token.encode() for token in read_tokens(path)]
        if not self._accepted:
            raise InvalidArgumentError(f"--token-file {path} has no token")

    def admit(self, metadata: Iterable[tuple[str, Any]]) -> bool:
        for key, value in metadata:
            if key == HEADER:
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
            if self._is_orphaned():
                return [], _ORPHANED
            tokens, error = scan_tokens(self._path)
        except OSError as unreadable:
            return self._accepted, f"keeping the old tokens: {unreadable}"
        if error and not tokens:
            return self._accepted, f"keeping the old tokens: {error}"
        # A slip on one line must not keep alive a token that was taken off another.
        return [token.encode() for token in tokens], f"skipping a line: {error}" if error else ""

    def _is_orphaned(self) -> bool:
        """Whether the path is a mount of one file, which has since been replaced or deleted."""
        # Twice, since one look may fall inside an ordinary rename.
        return self._had_links and not any(self._path.stat().st_nlink for _ in range(2))


class Certificates:
    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._seen = self._read()
        self._check()

    @classmethod
    def of(cls, settings: Settings) -> "Certificates | None":
        if settings.tls_cert is None or settings.tls_key is None:
            return None
        return cls(settings.tls_cert, settings.tls_key, settings.tls_client_ca)

    def credentials(self) -> grpc.ServerCredentials:
        mutual = self._client_ca is not None
        renewed: Any = self._renewed  # grpcio's stubs leave out that it may give None
        return grpc.dynamic_ssl_server_credentials(self._configuration(), renewed, mutual)

    def _renewed(self) -> grpc.ServerCertificateConfiguration | None:
        """Asked before each handshake. None keeps the certificates in use."""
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
        client_ca = self._client_ca.read_bytes() if self._client_ca else None
        return self._key.read_bytes(), self._cert.read_bytes(), client_ca

    def _check(self) -> None:
        """gRPC would only say that it cannot bind."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        wanted = "--tls-cert and --tls-key are not a PEM certificate and its unencrypted key"
        try:
            context.load_cert_chain(self._cert, self._key, password="")
            if self._client_ca:
                wanted = "--tls-client-ca holds no PEM certificate"
                context.load_verify_locations(self._client_ca)
        except ssl.SSLError:
            raise InvalidArgumentError(wanted) from None

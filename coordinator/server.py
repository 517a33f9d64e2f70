"""The gRPC server: mutual TLS, and the checks that come before every call."""

import datetime
import itertools
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import grpc
from cryptography import x509
from google.protobuf.message import DecodeError, Message
from grpc_health.v1 import health, health_pb2_grpc

from coordinator.members import Members
from coordinator.refusals import Refusals
from coordinator.scheduler import Scheduler
from coordinator.service import CALLERS, Caller, Service
from unpooled.errors import AuditError, Error, PolicyError, ProtocolError, SpecError, StorageError
from unpooled.party.certificates import AUTHORITY_NAME, Subject
from unpooled.party.config import CONFIG_NAME
from unpooled.wire import rpc

log = logging.getLogger(__name__)
MAX_CALLS = 4096  # open at once; each holds a thread
MAX_CALLS_EACH = MAX_CALLS // 2  # so that no one member can take them all


def serve(members: Members) -> None:
    party, scheduler, refusals = members.party, Scheduler(members), Refusals(members.party.audit)
    refusals.watch_handshakes(party.name)
    gate = _Gate(Service(members, scheduler), refusals)
    server = grpc.server(
        ThreadPoolExecutor(MAX_CALLS),
        options=[
            *rpc.options(min(party.config.grace_seconds, rpc.SILENT_SECONDS)),
            ("grpc.so_reuseport", 0),  # or a second coordinator would share the port in silence
            ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
        ],
        maximum_concurrent_rpcs=MAX_CALLS,
    )
    handlers = {method.name: gate.handler(method) for method in rpc.SERVICE.methods}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(rpc.SERVICE.full_name, handlers)]
    )
    health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
    address = party.config.listen or party.config.coordinator
    try:
        server.add_secure_port(address, _credentials(members))
    except RuntimeError:
        raise SpecError(
            f"The coordinator cannot listen on {address}. Free the port, or set `listen` in "
            f"{CONFIG_NAME}."
        ) from None
    party.audit.record("started", version=rpc.VERSION)
    server.start()
    log.info("listening", extra={"address": address})
    scheduler.run()


def _credentials(members: Members) -> grpc.ServerCredentials:
    authority = (members.party.folder / AUTHORITY_NAME).read_bytes()
    credential = members.server_credential()

    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([credential.pem()], authority)

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        """Asked at every handshake. gRPC's swap races with other handshakes, so it must be rare."""
        nonlocal credential
        if not credential.is_due:
            return None
        credential = members.server_credential()
        return configuration()

    return grpc.dynamic_ssl_server_credentials(
        configuration(),
        renewed,  # type: ignore[arg-type]  # The stubs omit the None that gRPC documents.
        require_client_authentication=True,
    )


@dataclass(frozen=True)
class _Gate:
    service: Service
    refusals: Refusals
    _open_calls: Counter[str] = field(default_factory=Counter)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def handler(self, method: Any) -> "grpc.RpcMethodHandler[bytes, Message]":
        """Every call is taken as a stream of bytes, so that the caller is known before any of it
        is parsed, and a malformed or oversized message is logged against that caller."""
        _, kind, reply_kind = rpc.describe(method)
        answer = getattr(self.service, method.name.lower())

        def reply(raw: Iterator[bytes], context: grpc.ServicerContext) -> Any:
            caller, requests = self._caller(method.name, context), map(kind.FromString, raw)
            try:
                first = next(requests)
            except (StopIteration, grpc.RpcError):
                raise ProtocolError("The request is over 4 MiB, missing or cut off.") from None
            whole = itertools.chain([first], requests) if method.client_streaming else first
            return answer(caller, whole)

        def one(raw: Iterator[bytes], context: grpc.ServicerContext) -> Any:
            with self._errors(method.name, context):
                return reply(raw, context)

        def many(raw: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Any]:
            with self._errors(method.name, context):
                yield from reply(raw, context)

        if method.server_streaming:
            return grpc.stream_stream_rpc_method_handler(many, None, reply_kind.SerializeToString)
        return grpc.stream_unary_rpc_method_handler(one, None, reply_kind.SerializeToString)

    def _caller(self, call: str, context: grpc.ServicerContext) -> Caller:
        def on_hang_up(callback: Callable[[], None]) -> None:
            if not context.add_callback(callback):  # too late: the call is over
                callback()

        certificate = x509.load_pem_x509_certificate(_proven(context, "x509_pem_cert"))
        subject = Subject.of(certificate)
        # A connection can outlast the certificate that opened it.
        if certificate.not_valid_after_utc < datetime.datetime.now(datetime.UTC):
            raise PolicyError(f"The certificate of {subject.name} has expired.")
        if subject.role not in CALLERS[call]:
            raise PolicyError(f"{subject.name} has the role {subject.role!r}: it may not {call}.")
        version = dict(context.invocation_metadata()).get(rpc.VERSION_KEY, "unknown")
        if version != rpc.VERSION:
            raise PolicyError(
                f"{subject.name} runs Unpooled {version[:40]!s}, and the coordinator "
                f"{rpc.VERSION}. Install the same version at both."
            )
        if call != "Enrol":
            self.service.members.check(subject)
        return Caller(subject, on_hang_up)

    @contextmanager
    def _errors(self, call: str, context: grpc.ServicerContext) -> Iterator[None]:
        name = _proven(context, "x509_common_name").decode()
        try:
            with self._counted(name, call):
                yield
            return
        except DecodeError:
            error: Error = ProtocolError("The request is malformed.")
        except (AuditError, OSError) as fault:
            error = StorageError("The coordinator's disk or audit log fails.", detail=str(fault))
        except Error as raised:
            error = raised
        if isinstance(error, PolicyError | ProtocolError):
            self.refusals.note(name, call, str(error))
        elif isinstance(error, StorageError):
            log.error("%s", error, extra={"detail": error.detail})
        context.abort(rpc.STATUS.get(type(error), grpc.StatusCode.INTERNAL), str(error))

    @contextmanager
    def _counted(self, name: str, call: str) -> Iterator[None]:
        with self._lock:
            if self._open_calls[name] >= MAX_CALLS_EACH and call not in ("Stop", "Cancel"):
                raise ProtocolError(f"{name} has {MAX_CALLS_EACH} calls open. Run fewer jobs.")
            self._open_calls[name] += 1
        try:
            yield
        finally:
            with self._lock:
                self._open_calls[name] -= 1


def _proven(context: grpc.ServicerContext, fact: str) -> bytes:
    return cast(list[bytes], context.auth_context()[fact])[0]

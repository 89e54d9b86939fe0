"""Drops connections that would hold memory or a place in the queue for ever."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

HEAD_SECONDS = 60.0  # for a request's line and headers to arrive
UNREAD_SECONDS = 30.0  # once the system's buffers are full, for the client to read on


class TimedProtocol(H11Protocol):
    """Uvicorn times only the silence between two requests."""

    _head_timer: asyncio.TimerHandle | None = None
    _unread_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._time_head()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._time_head()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._time_reading()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._unread_timer:
            self._unread_timer.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in filter(None, (self._head_timer, self._unread_timer)):
            timer.cancel()

    def _time_reading(self, unsent_before: int | None = None) -> None:
        """The abort reaches the request as a disconnect, which cancels its replies."""
        unsent = self.transport.get_write_buffer_size()
        if unsent_before is not None and unsent >= unsent_before:
            self.transport.abort()
        else:
            self._unread_timer = self.loop.call_later(UNREAD_SECONDS, self._time_reading, unsent)

    def _time_head(self) -> None:
        """It runs while no request is being answered, as does the rest of a refused body."""
        is_unanswered = self.conn.their_state is h11.IDLE or self.conn.our_state is h11.DONE
        if is_unanswered and not self._head_timer:
            self._head_timer = self.loop.call_later(HEAD_SECONDS, self.transport.abort)
        elif self._head_timer and not is_unanswered:
            self._head_timer.cancel()
            self._head_timer = None

"""Carry a video's sound to its annotated copy, so that no source is opened twice."""

import io
import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np

from darknet_py.common.errors import warn

# What both a container and browsers take. AVI has no times, so silence must be written out.
COPIED = {"mp4": ("aac", "mp3", "opus"), "matroska": ("aac", "mp3", "opus"), "avi": ()}
COPIED |= {"mov": ("aac", "mp3"), "mpegts": ("aac", "mp3"), "flv": ("aac",), "3gp": ("aac",)}
HELD_BYTES, LIVE_BYTES, PACKET_BYTES = 32 << 20, 1 << 20, 1024  # the last is a packet's overhead
RATE = 48_000
SLACK, LIVE_SLACK, LONGEST_SILENCE = 0.03, 0.08, 600  # seconds


class Track:
    """A source's newest packets of sound. Its reader adds them, and a recording may take them."""

    def __init__(self, stream: Any) -> None:
        self.index, self.decoder, self.is_live = stream.index, stream.codec_context, False
        self.reached, self.picture = -math.inf, math.inf  # how far each has been read
        self._packets, self._largest = deque[tuple[float, Any]](), 0
        self.rate = self.decoder.sample_rate if self.decoder else 0  # 0 if it is not yet known
        self.template: Any = None
        if self.decoder and self.decoder.codec.canonical_name in COPIED["mp4"]:
            with suppress(av.FFmpegError, ValueError):  # the stream itself goes with its source
                self._holder = av.open(io.BytesIO(), "w", "mp4")
                self.template = self._holder.add_stream_from_template(stream, opaque=True)

    def add(self, packet: Any) -> None:
        start = self.reached if packet.pts is None else float(packet.pts * packet.time_base)
        self.reached = start + float((packet.duration or 0) * packet.time_base)
        self._largest = max(self._largest, packet.size + PACKET_BYTES)
        if len(self._packets) * self._largest > (LIVE_BYTES if self.is_live else HELD_BYTES):
            if start > self.picture + 10:  # sound that outlasts the picture displaces nothing
                return
            with suppress(IndexError):  # another thread takes them
                self._packets.popleft()
        self._packets.append((start, packet))

    def take(self, end: float) -> Iterator[tuple[float, Any]]:
        """The packets that start before `end`, with their times."""
        with suppress(IndexError):
            while True:
                start = self._packets[0][0]
                if start < end:
                    yield self._packets.popleft()
                elif start > end + 1 and start > self._packets[-1][0]:  # the clock was set back
                    self._packets.popleft()
                else:
                    return


class Sound(NamedTuple):
    track: Track
    time: Fraction  # where a frame starts, by the track's clock

    def __reduce__(self) -> Any:
        return type(None), ()  # like the picture, it stays in the process that read it


class Dub:
    """The sound of one recording. What is damaged is left out, and never costs the picture."""

    def __init__(self, container: Any, kind: str, track: Track, name: str) -> None:
        self._container, self._name, self._warned = container, name, False
        self._track, self._decoder = track, track.decoder
        self._shift = self._drift = 0.0  # from the track's clock to the recording's
        self._last = -1.0  # the start of the last packet
        self._stream: Any = None
        self._encoder: _Encoder | None = None
        if not track.decoder:
            self._warn("cannot be decoded, and is left out")
        elif _can_copy(track, kind):
            self._stream = container.add_stream_from_template(track.template, opaque=True)
        else:
            self._encoder = _Encoder(container, track.decoder.channels)

    def _warn(self, problem: str) -> None:
        if not self._warned:
            warn(f"{self._name}: the source's sound {problem}")
        self._warned = True

    def add(self, sound: Sound, start: float, end: float) -> None:
        """Catch up with a frame that is shown from `start` to `end`."""
        if not ((self._stream or self._encoder) and sound.track.decoder):
            return
        self._follow(sound.track, start - sound.time)
        for time, packet in sound.track.take(end - self._shift):
            # A resumed job reads its source twice.
            if (time := time + self._shift) > self._last:
                self._last = time
                self._write(packet, time, end)
        if self._encoder:
            self._encoder.advance(end)

    def _follow(self, track: Track, shift: float) -> None:
        """Live frames are timed as they arrive. Sound follows their drift, but not their jitter."""
        is_new, self._track = track is not self._track, track
        if track.is_live:
            self._decoder = track.decoder
        self._drift += (shift - self._drift) / 8
        if is_new or not track.is_live or self._last < 0 or abs(shift - self._drift) > 1:
            self._shift = self._drift = shift
        elif abs(self._drift - self._shift) > LIVE_SLACK:
            self._shift = self._drift

    def _write(self, packet: Any, time: float, end: float) -> None:
        try:
            frames = self._decoder.decode(packet)  # a browser stops at a bad packet, so try each
            if self._encoder:
                self._encoder.add(frames, time, end)
            elif time > -1e-6:
                packet.pts = packet.dts = round(time / packet.time_base)
                packet.stream = self._stream
                self._container.mux(packet)
        except (av.FFmpegError, ValueError) as error:
            if isinstance(error, OSError) and not isinstance(error, av.PermissionError):
                raise  # the disk's; some decoders answer damage with -1, which reads as EPERM
            self._warn("is damaged, and parts of it are left out")

    def close(self) -> None:
        if self._encoder:
            self._encoder.encode(None)


def _can_copy(track: Track, kind: str) -> bool:
    """Live sound is encoded: its breaks need silence, and it may come back in another codec."""
    name = track.decoder.codec.canonical_name
    is_odd = track.rate < (16_000 if name == "mp3" else 1)  # MP4 has no place for it
    return bool(track.template) and name in COPIED[kind] and not (track.is_live or is_odd)


class _Encoder:
    """AAC in mono or stereo, with no gaps: players would close them, and lose step."""

    def __init__(self, container: Any, channels: int) -> None:
        self._container, self._layout = container, "mono" if channels == 1 else "stereo"
        self._stream = container.add_stream("aac", RATE, {"aac_coder": "fast"}, layout=self._layout)
        self._held = np.zeros(
            (self._stream.codec_context.channels, 0), np.float32
        )  # ahead of the picture
        self._written = 0  # samples
        self._form: object = None

    def add(self, frames: list[av.AudioFrame], time: float, end: float) -> None:
        parts = [part.to_ndarray() for frame in frames for part in self._resampled(frame)]
        if not parts:
            return
        samples = np.nan_to_num(np.hstack(parts)).clip(-1, 1)  # the encoder fails on the rest
        gap = round(time * RATE) - self._written - self._held.shape[1]
        if abs(gap) > SLACK * RATE or not (self._written or self._held.size):
            samples = samples[:, max(-gap, 0) :]
            if gap > LONGEST_SILENCE * RATE:  # a wrong time must not cost hours
                self._written, gap = self._written + gap, 0
            for left in range(gap, 0, -RATE):
                self._held = np.pad(self._held, [(0, 0), (0, min(left, RATE))])
                self.advance(end)
        self._held = np.hstack([self._held, samples])
        self.advance(end)

    def _resampled(self, frame: av.AudioFrame) -> list[av.AudioFrame]:
        form = frame.format.name, frame.layout.name, frame.sample_rate
        if form != self._form:  # a broadcast changes between stereo and 5.1
            self._form, self._resampler = form, av.AudioResampler("fltp", self._layout, RATE)
        frame.pts = None
        return self._resampler.resample(frame)

    def advance(self, end: float) -> None:
        count = min(self._held.shape[1], round(end * RATE) - self._written)
        if count > 0:
            due: Any = np.ascontiguousarray(self._held[:, :count])
            frame = av.AudioFrame.from_ndarray(due, "fltp", self._layout)
            frame.sample_rate, frame.pts, frame.time_base = RATE, self._written, Fraction(1, RATE)
            self._held, self._written = self._held[:, count:], self._written + count
            self.encode(frame)

    def encode(self, frame: av.AudioFrame | None) -> None:
        # The encoder's lead-in would make most containers delay the picture.
        self._container.mux([packet for packet in self._stream.encode(frame) if packet.pts >= 0])

"""A saved video's sound. In each source, the picture flashes as a beep begins."""

import os
import pickle
import threading
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest
from support import QR, frame_times, needs_linux

from darknet_py import DarknetWarning
from darknet_py.media import sound, video
from darknet_py.media.frames import Item
from darknet_py.media.reading import frames_of, open_video
from darknet_py.media.recording import FORMATS, Recording

pytestmark = pytest.mark.filterwarnings("error::darknet_py.DarknetWarning")


def clip(name, codec="aac", rate=48000, layout="mono", picture=0, heard=(0, 2), spoil=None):
    """Two seconds from `picture` on, with the flash in their middle."""
    with av.open(name, "w") as file:
        moving = file.add_stream("libx264", 10, {"preset": "ultrafast"}, width=32, height=32)
        audio = file.add_stream(codec, rate, layout=layout)
        times = np.arange(round(heard[0] * rate), round(heard[1] * rate)) / rate
        wave = np.sin(2765 * times) * (abs(times - picture - 1.25) < 0.25) / 2
        planes = np.tile(wave, (audio.codec_context.channels, 1)).astype("f4")
        frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
        frame.sample_rate, frame.pts = rate, round(heard[0] * rate)
        packets = []
        for samples in av.AudioResampler("fltp", layout, rate, 500).resample(frame):
            packets += audio.encode(samples)
        packets += audio.encode()
        for packet in packets[spoil] if spoil else ():
            packet.update(b"\x55" * packet.size)
        for number in range(20):
            image = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 255 * (number == 10), "u1"))
            image.pts = number + round(10 * picture)
            packets += moving.encode(image)
        file.mux(sorted([*packets, *moving.encode()], key=lambda p: p.dts * p.time_base))
    return name


def frames(path, stride=1):
    return frames_of(Item("file", path, path, "v", stride))


def save(frames, name="out.mp4"):
    recording = None
    for frame in frames:
        recording = recording or Recording(Path(name), frame.load(), frame.moment)
        recording.add(frame.load(), frame.moment)
    recording.close()
    return name


def check(path, codec="aac", end=2, beeps=1, within=0.035):
    """The beeps begin with the flashes, to a player that plays samples without a pause."""
    with av.open(path) as file:
        white = (f for f in file.decode(video=0) if f.to_ndarray(format="gray").mean() > 200)
        flashes = [float(f.dts * f.time_base) for f in white]  # AVI has no other times
    with av.open(path) as file:
        assert file.streams.audio[0].codec_context.codec.canonical_name == codec
        parts = list(file.decode(audio=0))
    wave = np.hstack([part.to_ndarray()[0] for part in parts])
    times = parts[0].time + np.arange(len(wave)) / parts[0].sample_rate
    loud = times[abs(wave) > 0.2]
    assert len(flashes) == beeps
    np.testing.assert_allclose(loud[np.diff(loud, prepend=-9) > 0.3], flashes, atol=within)
    assert times[-1] == pytest.approx(end, abs=within + 0.02)


def packets(path):
    with av.open(path) as file:
        return [bytes(packet) for packet in file.demux(audio=0) if packet.size]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("name", "codec"),
    [("v.mp4", "aac"), ("v.ts", "aac"), ("v.mov", "pcm_s16le"), ("v.mkv", "libmp3lame")],
)
def test_every_container_has_the_sound_in_step(name, codec, suffix):
    copied = codec == "libmp3lame" and "mp3" in sound.COPIED[FORMATS[suffix]]
    check(save(frames(clip(name, codec)), "out" + suffix), "mp3" if copied else "aac")


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout", "saved"),
    [
        ("v.mp4", "aac", 44100, "stereo", "copy"),
        ("v.mkv", "libopus", 48000, "stereo", "opus"),
        ("v.mkv", "ac3", 48000, "5.1(side)", "aac"),
        ("v.avi", "pcm_mulaw", 8000, "mono", "aac"),
        ("v.mkv", "pcm_s24le", 96000, "stereo", "aac"),
        ("v.mkv", "libmp3lame", 8000, "mono", "aac"),
    ],
)
def test_sound_is_copied_if_browsers_play_it(name, codec, rate, layout, saved):
    path = save(frames(clip(name, codec, rate, layout)))
    check(path, saved.replace("copy", "aac"))
    assert saved != "copy" or packets(path) == packets(name)[1:]


@pytest.mark.parametrize("codec", ["aac", "flac"])
@pytest.mark.parametrize("times", [{"picture": 1.5, "heard": (0, 5)}, {"heard": (0.6, 2)}])
def test_sound_may_start_before_or_after_the_picture(codec, times):
    check(save(frames(clip("v.mkv", codec, **times))))


@pytest.mark.parametrize(("name", "codec"), [("v.ts", "aac"), ("v.mkv", "flac")])
def test_a_strided_or_stopped_video_has_sound_to_its_end(name, codec):
    check(save(frames(clip(name, codec), stride=5)))
    check(save(islice(frames(name), 13)), end=1.3)


def test_sound_that_begins_after_ffmpeg_has_probed_is_kept(monkeypatch):
    monkeypatch.setitem(video.OPTIONS, "probesize", "32")
    check(save(frames(clip("v.ts", heard=(0.6, 2)))))


def test_sound_follows_a_clock_that_is_set_back():
    Path("twice.ts").write_bytes(2 * Path(clip("v.ts", "mp2", heard=(0, 2.3))).read_bytes())
    check(save(frames("twice.ts")), end=4, beeps=2)


@pytest.mark.parametrize("codec", ["aac", "flac"])
def test_a_resumed_job_has_each_sound_once(codec, dpy):
    line = ["detect", clip("v.mkv", codec), *QR, "--json", "j", "--save", "out"]
    dpy(*line)
    whole = packets("out/v.detected.mp4")
    Path("j").write_text("".join(Path("j").read_text().splitlines(True)[:12]))
    assert "warning" not in dpy(*line, "--resume").err
    check("out/v.detected.mp4")
    assert packets("out/v.detected.mp4") == whole


@needs_linux
def test_a_pipe_and_an_address_keep_their_sound(serve, tmp_path):
    data = Path(clip("v.ts")).read_bytes()
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[data], daemon=True).start()
    check(save(frames("pipe")))
    check(save(frames_of(Item("address", f"{serve(tmp_path).url}/{clip('v.mp4')}"))))


def test_live_sound_bridges_skipped_frames_jitter_and_a_break():
    def arrivals():
        for begins, name in ((0, clip("a.mov", "pcm_mulaw", 8000)), (3, clip("b.mkv"))):
            for number, frame in enumerate(open_video(Item("file", name)).as_they_come()):
                start = begins + Fraction(number, 10) + Fraction(number % 4, 40) * (number != 10)
                if number % 2 == 0:
                    yield frame._replace(moment=frame.moment._replace(start=start, is_live=True))

    check(save(arrivals()), end=4.85, beeps=2, within=0.06)


@pytest.mark.parametrize("codec", ["aac", "ac3"])
@pytest.mark.parametrize("spoil", [slice(10, 14), slice(None)])
def test_damaged_sound_never_costs_the_picture(codec, spoil):
    with pytest.warns(DarknetWarning, match="the source's sound") as warnings:
        path = save(frames(clip("v.mkv", codec, spoil=spoil)))
    assert len(frame_times(path)) == 20 and len(warnings) == 1
    with av.open(path) as file:
        assert list(file.decode())  # no bad packet was passed on


def test_sound_is_held_in_bounded_memory_and_is_not_pickled(monkeypatch):
    monkeypatch.setattr(sound, "HELD_BYTES", 20 * sound.PACKET_BYTES)
    *_, last = frames(clip("v.mp4"))
    assert len(list(last.moment.sound.track.take(9))) <= 21
    assert pickle.loads(pickle.dumps(last.moment)) == last.moment._replace(sound=None)

"""Recordings as the input of a model that takes a waveform."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.workflows.samples.conversion import Converter, held_range

SUFFIXES = (".wav", ".wave", ".flac")

_USUAL_RATES = (8000, 16_000, 22_050, 32_000, 44_100, 48_000)
_SHORTEST_CLIP_SECONDS = 0.25  # a shorter input holds a frame of a stream, or features
_MAX_CHANNELS = 8
_FEATURES = "If the model takes features, such as a spectrogram, compute them and save them as .npy"


class Sounds:
    """Cuts recordings into a port's samples. `values` is as for a SampleSet."""

    def __init__(self, converter: Converter, values: str, note: Callable[[str], None]) -> None:
        self._converter, self._values, self._note = converter, values, note
        self._first: tuple[int, Path] | None = None  # the first sample rate that was met, and its file

    def read(self, path: Path) -> Iterator[Array]:
        """Yields each window of the recording, as the port stores it."""
        import soundfile

        length, channels, channels_first = _geometry(self._converter.tensor)
        try:
            with path.open("rb") as file, soundfile.SoundFile(file) as sound:
                if channels not in (1, sound.channels):
                    raise ValueError(
                        f"it has {sound.channels} channel{'s' * (sound.channels > 1)}, but {self._port}. {_FEATURES}"
                    )
                self._check_rate(sound.samplerate, sound.frames, length, path)
                for _ in range(self._windows(sound.samplerate, sound.frames, length)):
                    window = sound.read(length, always_2d=True, fill_value=0)
                    if channels < sound.channels:
                        self._note("The channels of sounds were averaged.")
                        window = window.mean(axis=1)
                    yield self._stored(window.T if channels_first else window)
        except soundfile.LibsndfileError as error:
            raise ValueError(f"not a sound that can be read: {error.error_string}") from None

    @property
    def _port(self) -> str:
        return f"{self._converter.what} is {self._converter.tensor.type}"

    def _check_rate(self, rate: int, frames: int, length: int, path: Path) -> None:
        """A model does not state its rate, but its length often tells."""
        known, first = self._first = self._first or (rate, path)
        if rate != known:
            raise ValueError(f"it has {rate:,} Hz, but {first.name} has {known:,}; resample them to the model's rate")
        if length in _USUAL_RATES and length % rate and frames != length:
            raise ValueError(
                f"it has {rate:,} Hz, but {self._port}, which suggests a second at {length:,} Hz; "
                f"resample it, or cut it to exactly {length:,} values"
            )
        self._note(f"Sounds were given to the model as waveforms at {rate:,} Hz, with no resampling.")

    def _windows(self, rate: int, frames: int, length: int) -> int:
        if not frames:
            raise ValueError("it holds no sound")
        count, rest = divmod(frames, length)
        if rest and length < rate * _SHORTEST_CLIP_SECONDS and self._converter.tensor.type.dtype != "int16":
            raise ValueError(f"its {frames:,} values are not whole samples, as {self._port}. {_FEATURES}")
        if not count:
            self._note(f"Short sounds were filled up to {length:,} values with silence.")
        elif frames > length:
            self._note(f"Long sounds were cut into samples of {length:,} values, and any remainder was left out.")
        return max(count, 1)

    def _stored(self, window: Array) -> Array:
        """Converts values of -1 to 1 to those that the port stores."""
        tensor, values = self._converter.tensor, self._values
        low, high = held_range(tensor)
        if tensor.type.dtype == "float32" or values == "real" or (values == "auto" and -4 < low < 0 < high < 4):
            return self._converter.real(window)
        if not np.isfinite(window).all():
            raise ValueError("it has values that are not finite")
        if values == "stored":
            limits = np.iinfo(tensor.type.dtype)
            half = (limits.max - limits.min + 1) / 2
            return self._converter.stored((np.round(window * half) + half + limits.min).clip(limits.min, limits.max))
        if low < -(2**12) and 2**12 < high < 2**17:  # the port's real values are those of 16-bit sound
            return self._converter.real(np.round(window * 2**15).clip(-(2**15), 2**15 - 1))
        raise ValueError(
            f"{self._port}, for values from {low:.3g} to {high:.3g}, which is no waveform's range. {_FEATURES}. "
            "Otherwise use --input-values real for -1 to 1, or stored for the type's whole range"
        )


def _geometry(tensor: Tensor) -> tuple[int, int, bool]:
    """The input's length, its number of channels, and whether the channels come first."""
    match [size for size in tensor.shape if size > 1] or [1]:
        case [length]:
            return length, 1, False
        case [length, channels] if channels <= _MAX_CHANNELS < length:
            return length, channels, False
        case [channels, length] if channels <= _MAX_CHANNELS < length:
            return length, channels, True
    raise ValueError(f"a sound cannot fill the shape {list(tensor.shape)}. {_FEATURES}")

"""Whisper's input: the log-mel spectrogram of 30 seconds of audio."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ortgen.media.audio import SAMPLE_RATE, Samples

FRAMES = 3000
_HOP = 160
_WIDTH = 400
WINDOW_SAMPLES = FRAMES * _HOP
_HANN = np.hanning(_WIDTH + 1)[:-1]
_FRAMES_AT_ONCE = 128  # Their spectra stay in the processor's cache.


def log_mel(samples: Samples, mels: int) -> NDArray[np.float32]:
    """[mels, FRAMES] for 16 kHz samples, which are cut or filled with silence to 30 seconds."""
    samples = samples[:WINDOW_SAMPLES]
    padded = np.pad(np.pad(samples, (0, WINDOW_SAMPLES - len(samples))), _WIDTH // 2, mode="reflect")
    sounding = min(FRAMES, (len(samples) + _WIDTH // 2) // _HOP + 1)
    frames = sliding_window_view(padded, _WIDTH)[::_HOP][:sounding]
    power = np.empty((_WIDTH // 2 + 1, sounding))
    for start in range(0, sounding, _FRAMES_AT_ONCE):
        spectra = np.fft.rfft(frames[start : start + _FRAMES_AT_ONCE] * _HANN)
        power[:, start : start + _FRAMES_AT_ONCE] = (spectra.real**2 + spectra.imag**2).T
    energy = np.zeros((mels, FRAMES))
    # Not one matrix product: BLAS would wake threads of its own, which then spin on the model's cores.
    for band, (first, weights) in enumerate(_filters(mels)):
        energy[band, :sounding] = np.einsum("b,bf->f", weights, power[first : first + len(weights)])
    levels = np.log10(np.maximum(energy, 1e-10))
    features: NDArray[np.float32] = ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)
    return features


@cache
def _filters(mels: int) -> list[tuple[int, NDArray[np.float64]]]:
    """For each band, its first frequency bin and the weights from there: triangles of equal area on Slaney's scale."""
    # The scale is linear up to 1 kHz, which is 15 mels, and then takes 27 mels for each factor of 6.4.
    top = 15 + 27 * np.log(SAMPLE_RATE / 2 / 1000) / np.log(6.4)
    steps = np.linspace(0, top, mels + 2)
    corners = np.where(steps < 15, steps * 1000 / 15, 1000 * 6.4 ** ((steps - 15) / 27))
    bins = np.fft.rfftfreq(_WIDTH, 1 / SAMPLE_RATE)
    filters = []
    for low, peak, high in sliding_window_view(corners, 3):
        first, end = np.searchsorted(bins, [low, high])
        filters.append((int(first), np.interp(bins[first:end], [low, peak, high], [0, 2 / (high - low), 0])))
    return filters

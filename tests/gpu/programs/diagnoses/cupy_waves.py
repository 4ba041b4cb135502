"""A split-step solver of a wave equation in CuPy, on a large grid."""

import cupy as cp

wave = cp.ones((4096, 4096), cp.complex64)
propagator = wave * 1j
for step in range(1500):
    wave *= cp.exp(0.01j * cp.abs(wave))
    wave = cp.fft.ifft2(cp.fft.fft2(wave) * propagator)
    if step % 500 == 499:
        print(step, wave[0, 0])

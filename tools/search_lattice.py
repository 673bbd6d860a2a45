"""Print the generating vector of the rank-1 lattice in fastmc/_integration/lattice.py.

This is the component-by-component search for embedded lattices (Cools, Kuo and Nuyens, 2006). For
each candidate component and each lattice size, it divides the squared worst-case error by the
smallest one at that size. It selects the candidate whose largest ratio is smallest.
"""

import numpy as np

MIN_LOG2_SIZE = 7
MAX_LOG2_SIZE = 22
DIMENSION_COUNT = 32
# The product weight of each coordinate. A smaller one emphasizes low-dimensional projections.
COORDINATE_WEIGHT = 0.1


def search_generating_vector() -> list[int]:
    # Up to sign, the odd residues are powers of 5. In that order, each error sum is a convolution.
    modulus = 2**MAX_LOG2_SIZE
    candidates = np.ones(modulus // 4, np.int64)
    for k in range(MAX_LOG2_SIZE - 2):
        candidates[2**k : 2 ** (k + 1)] = candidates[: 2**k] * pow(5, 2**k, modulus) % modulus
    kernels = []  # the weighted Korobov kernel, at the points that each size adds
    for log2_size in range(MAX_LOG2_SIZE + 1):
        x = candidates[: 2 ** max(log2_size - 2, 0)] % 2**log2_size / 2**log2_size
        kernels.append(COORDINATE_WEIGHT * 2 * np.pi**2 * (x * x - x + 1 / 6))
    # Each is the product of (1 + kernel) over the selected components, minus 1.
    products = [kernel.copy() for kernel in kernels]
    vector = [1]
    while len(vector) < DIMENSION_COUNT:
        errors = np.zeros(1)
        max_ratios = np.zeros(1)
        for log2_size, (kernel, product) in enumerate(zip(kernels, products, strict=True)):
            spectrum = np.fft.rfft(kernel) * np.fft.rfft(product).conj()
            increment = np.fft.ifft(spectrum).real if kernel.size == 1 else np.fft.irfft(spectrum)
            increment += kernel.sum() + product.sum()
            errors = np.resize(errors, kernel.size) + (1 if log2_size < 2 else 2) * increment
            max_ratios = np.resize(max_ratios, kernel.size)
            if log2_size >= MIN_LOG2_SIZE:
                max_ratios = np.maximum(max_ratios, errors / errors.min())
        best_index = int(np.argmin(max_ratios))
        vector.append(int(candidates[best_index]))
        for kernel, product in zip(kernels, products, strict=True):
            product += np.roll(kernel, -best_index) * (1 + product)
    return vector


if __name__ == "__main__":
    print(search_generating_vector())

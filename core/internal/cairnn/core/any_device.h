#pragma once

// Marks a function that both back ends call, so that a GPU's kernels can.
#ifdef __CUDACC__
#define CAIRNN_ANY_DEVICE __host__ __device__
#else
#define CAIRNN_ANY_DEVICE
#endif

cairnn_module(core src/tensor.cpp)

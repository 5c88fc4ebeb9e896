target_sources(cairnn_ckpt PRIVATE
  npy_header.cpp
  numpy_file.cpp)

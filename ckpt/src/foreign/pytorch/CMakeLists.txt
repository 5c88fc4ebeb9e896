find_library(CAIRNN_ZIP_LIBRARY zip REQUIRED)

target_sources(cairnn_ckpt PRIVATE
  pickle.cpp
  plain_pickle.cpp
  python_literal.cpp
  strided.cpp
  torch_file.cpp
  torch_tensor.cpp
  torch_tree.cpp
  zip_archive.cpp)
target_link_libraries(cairnn_ckpt PRIVATE ${CAIRNN_ZIP_LIBRARY})

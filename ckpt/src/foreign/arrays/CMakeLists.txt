# What the readers of PyTorch's and NumPy's files share.
find_library(CAIRNN_ZIP_LIBRARY zip REQUIRED)

target_sources(cairnn_ckpt PRIVATE
  element_type.cpp
  stored_array.cpp
  strided.cpp
  zip_archive.cpp
  zip_directory.cpp)
target_link_libraries(cairnn_ckpt PRIVATE ${CAIRNN_ZIP_LIBRARY})

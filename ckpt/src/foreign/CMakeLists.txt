find_library(CAIRNN_SNAPPY_LIBRARY snappy REQUIRED)
find_path(CAIRNN_PROTOZERO_DIR protozero/pbf_reader.hpp REQUIRED)

target_sources(cairnn_ckpt PRIVATE
  bytes.cpp
  detect.cpp
  leveldb_table.cpp
  refusals.cpp
  tensorflow_bundle.cpp
  tensorflow_index.cpp)
target_include_directories(cairnn_ckpt SYSTEM PRIVATE ${CAIRNN_PROTOZERO_DIR})
target_link_libraries(cairnn_ckpt PRIVATE ${CAIRNN_SNAPPY_LIBRARY})

add_subdirectory(arrays)
add_subdirectory(folders)
add_subdirectory(numpy)
add_subdirectory(pytorch)

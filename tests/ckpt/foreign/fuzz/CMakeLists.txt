# A project of its own, since it needs clang and instruments the whole library. See tools/fuzz.sh.
cmake_minimum_required(VERSION 3.22)
project(cairnn_fuzz LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../../..)
set(CAIRNN_SANITIZE address,undefined)
include(${root}/cmake/Targets.cmake)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link)
add_compile_definitions(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
add_subdirectory(${root}/ckpt ckpt)
set_target_properties(cairnn_ckpt PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)

add_executable(fuzz main.cpp targets.cpp ${root}/lm/src/import/meta_graph.cpp)
target_include_directories(fuzz PRIVATE ${root}/tests ${root}/ckpt/src ${root}/lm/src)
target_link_libraries(fuzz PRIVATE cairnn::ckpt)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)

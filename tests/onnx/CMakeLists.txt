cairnn_test(onnx_test SOURCES refusals_test.cpp LIBRARIES cairnn::nn cairnn::cpu)

# check.sh runs this, and then its models in ONNX Runtime.
add_executable(write_onnx_models write_models.cpp)
target_include_directories(write_onnx_models PRIVATE ..)
target_link_libraries(write_onnx_models PRIVATE cairnn::lm cairnn::cpu nlohmann_json::nlohmann_json)
target_compile_options(write_onnx_models PRIVATE -O0)
set_target_properties(write_onnx_models PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin
  EXCLUDE_FROM_ALL ON)

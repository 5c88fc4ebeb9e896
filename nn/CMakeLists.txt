find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)

add_subdirectory(src/logs)

cairnn_module(nn
  src/data/dataset.cpp
  src/data/example_source.cpp
  src/data/text_batches.cpp
  src/data/text_data.cpp
  src/graph/backward.cpp
  src/graph/id_checks.cpp
  src/graph/layout.cpp
  src/graph/module.cpp
  src/graph/recorder.cpp
  src/layers/layers.cpp
  src/layers/recurrent.cpp
  src/onnx/export.cpp
  src/onnx/graph.cpp
  src/onnx/recurrent.cpp
  src/onnx/translator.cpp
  src/ops/cross_entropy.cpp
  src/ops/layers.cpp
  src/ops/losses.cpp
  src/ops/matmul.cpp
  src/ops/padding.cpp
  src/ops/pointwise.cpp
  src/ops/reductions.cpp
  src/ops/rnn.cpp
  src/ops/scan.cpp
  src/ops/shapes.cpp
  src/session/batch_inputs.cpp
  src/session/batch_runner.cpp
  src/session/predict.cpp
  src/session/predictor.cpp
  src/session/session.cpp
  src/train/reporters.cpp
  src/train/scorekeeper.cpp
  src/train/signals.cpp
  src/train/state/host_state.cpp
  src/train/state/record.cpp
  src/train/state/replica_state.cpp
  src/train/state/run_store.cpp
  src/train/state/save_timer.cpp
  src/train/state/saver.cpp
  src/train/state/state_graph.cpp
  src/train/step/execution.cpp
  src/train/step/learner.cpp
  src/train/step/replica_group.cpp
  src/train/trainer.cpp
  src/train/training_loop.cpp
  src/train/validator.cpp)
target_include_directories(cairnn_nn SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(cairnn_nn
  PUBLIC cairnn::core cairnn::ckpt cairnn::text
  PRIVATE cairnn_logs fmt::fmt nlohmann_json::nlohmann_json)

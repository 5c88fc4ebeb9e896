add_subdirectory(src/text)
add_subdirectory(src/logs)

cairnn_module(nn
  src/graph/layers.cpp
  src/graph/layout.cpp
  src/graph/module.cpp
  src/graph/program.cpp
  src/graph/recorder.cpp
  src/graph/tape.cpp
  src/graph/tape_rnn.cpp
  src/lm/best_model.cpp
  src/lm/char_model.cpp
  src/lm/export.cpp
  src/lm/foreign_model.cpp
  src/lm/foreign_names.cpp
  src/lm/foreign_pytorch.cpp
  src/lm/foreign_run.cpp
  src/lm/foreign_tensorflow.cpp
  src/lm/load_model.cpp
  src/lm/model_source.cpp
  src/lm/run_folder.cpp
  src/lm/sampler.cpp
  src/lm/text_batches.cpp
  src/lm/text_data.cpp
  src/train/adam.cpp
  src/train/batch_runner.cpp
  src/train/health.cpp
  src/train/host_state.cpp
  src/train/late_reader.cpp
  src/train/learner.cpp
  src/train/options.cpp
  src/train/replica_group.cpp
  src/train/replica_state.cpp
  src/train/reporter.cpp
  src/train/run_store.cpp
  src/train/saver.cpp
  src/train/signals.cpp
  src/train/state_graph.cpp
  src/train/trainer.cpp
  src/train/training_loop.cpp
  src/train/validator.cpp
  src/train/weight_graph.cpp
)
target_link_libraries(cairnn_nn
  PUBLIC cairnn::core $<TARGET_NAME_IF_EXISTS:cairnn_ckpt>
  PRIVATE cairnn_logs cairnn_text fmt::fmt nlohmann_json::nlohmann_json)
target_include_directories(cairnn_nn PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/ckpt/include>)

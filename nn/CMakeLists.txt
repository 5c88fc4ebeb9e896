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
  src/train/adam.cpp
  src/train/batch_runner.cpp
  src/train/execution.cpp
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
  src/train/tuning.cpp
  src/train/validator.cpp
  src/train/weight_graph.cpp
)
target_link_libraries(cairnn_nn
  PUBLIC cairnn::core cairnn::ckpt
  PRIVATE cairnn_logs cairnn_text fmt::fmt nlohmann_json::nlohmann_json)

add_subdirectory(src/lm)

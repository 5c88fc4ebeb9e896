# Shows that the tests can fail. Each fault is planted in a copy of one file of cuda/src, which
# takes the original's place in a test program of its own.

# plant_fault(<name> <file> <text> <faulty text> <test> <output that shows it was caught>
#   [<the source that includes it, if the file is a header>])
function(plant_fault name file text faulty_text test caught)
  set(original ${PROJECT_SOURCE_DIR}/cuda/src/${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
  file(READ ${original} source)
  string(REPLACE "${text}" "${faulty_text}" faulty "${source}")
  if(faulty STREQUAL source)
    message(FATAL_ERROR "The fault ${name} replaces '${text}', which ${file} no longer has")
  endif()
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/planted/${name})
  set(copy ${folder}/${file})
  file(CONFIGURE OUTPUT ${copy} CONTENT "@faulty@" @ONLY)
  if(ARGN)
    set(copy ${PROJECT_SOURCE_DIR}/cuda/src/${ARGN})
  endif()
  if(copy MATCHES "\\.cu$")
    cairnn_simulate_kernels(${copy})
  endif()

  add_executable(planted_${name} ${copy})
  target_include_directories(planted_${name} PRIVATE ${folder} ${PROJECT_SOURCE_DIR}/cuda/src)
  target_compile_options(planted_${name} PRIVATE -O0 -w)
  target_link_libraries(planted_${name} PRIVATE ${simulated_suite} GTest::gtest_main)
  set_target_properties(planted_${name} PROPERTIES
    UNITY_BUILD OFF
    EXPORT_COMPILE_COMMANDS OFF
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME PlantedFault.${name} COMMAND planted_${name} --gtest_filter=*.${test}/*)
  set_tests_properties(PlantedFault.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${caught}")
endfunction()

set(wrong_result "FAILED TEST")

plant_fault(missing_event_wait runtime/stream.cpp
  "cudaStreamWaitEvent(handle(), handle_of(event), 0)" "cudaSuccess"
  EventsOrderASnapshotBetweenTwoWrites ${wrong_result})
plant_fault(missing_barrier kernels/reductions.cu
  "__syncthreads();" ""
  LinearLayersOfOddSizesMatchTheReference ${wrong_result})
plant_fault(missing_resident_barrier rnn/resident/product.cuh
  "__syncthreads();  // the vector is whole" ""
  ResidentBlocksOfSeveralWarpsTakeSequencesInTurn ${wrong_result} rnn/cells/lstm.cu)
plant_fault(stale_shared_memory kernels/reductions.cu
  "__syncthreads();\n  double total" "double total"
  AdamClipsDecaysAndAveragesAsItsContractSays ${wrong_result})
plant_fault(overrun kernels/pointwise.cu
  "y.as(), y.elements());" "y.as(), y.elements() + 1);"
  VectorLoadsGiveWhatScalarOnesDo "simulator: overrun")
plant_fault(swapped_gates rnn/cudnn_stack.cpp
  "library_size(id)" "library_size(spec_.cell == Cell::lstm ? id ^ 1 : id)"
  CellsOnDenseInputMatchTheReference ${wrong_result})
plant_fault(gradients_not_zeroed rnn/cudnn_stack.cpp
  "stream().zero(gradients.data, gradients.bytes);" ""
  APlanRepeatsItsBitsWithOrWithoutTheInputsGradient ${wrong_result})
plant_fault(host_read runtime/stream.cpp
  "cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, handle())"
  "(std::memcpy(host, device, bytes), cudaSuccess)"
  CopiesAndZeroesExactlyTheGivenBytes "host code touched device memory")
plant_fault(tf32_in_fp32 rnn/cudnn_stack.cpp
  "return CUDNN_FMA_MATH" "return CUDNN_DEFAULT_MATH"
  CellsOnDenseInputMatchTheReference ${wrong_result})
plant_fault(input_changed_before_backward rnn/cudnn_stack.cpp
  "// cuDNN can only add" "stream().zero(x.data, 4); //"
  CellsOnDenseInputMatchTheReference "x changed between")
plant_fault(persistent_in_bf16 rnn/planner.cpp
  "run_precision == Precision::bf16 ? Precision::tf32 : run_precision" "run_precision"
  UnderBf16APersistentKernelIsAsExactAsTf32 ${wrong_result})
plant_fault(open_gates_in_padding rnn/cudnn_rnn.cpp
  "kSaturating = 1e4F" "kSaturating = 4"
  OnePassFollowsOtherLengthsAndSmallerCalls ${wrong_result})
plant_fault(layer_ahead_of_its_gradient rnn/cudnn_rnn.cpp
  "stack.stream().follow(above.stream());" "stack.stream().follow(context_.stream());"
  AWavefrontPassesItsTrialAndReplaysFromAGraph "${wrong_result}|simulator: ")

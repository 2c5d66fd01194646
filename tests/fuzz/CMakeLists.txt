jumar_test(test_fuzz targets.cpp mutation_test.cpp)

# The preset `fuzz` builds these. To seed one: JUMAR_FUZZ_CORPUS=corpus test_fuzz; fuzz_npy corpus/npy
if(JUMAR_SANITIZERS MATCHES fuzzer)
  add_custom_target(fuzzers DEPENDS test_fuzz)
  foreach(target onnx npy cache_entry message scenario)
    add_executable(fuzz_${target} targets.cpp entry.cpp)
    target_compile_definitions(fuzz_${target} PRIVATE JUMAR_FUZZ_TARGET="${target}" JUMAR_TESTS_DIR="tests")
    target_link_libraries(fuzz_${target} PRIVATE jumar_actors)
    target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz_${target})
  endforeach()
else()
  add_library(fuzz_entry OBJECT entry.cpp) # keeps it compiling
  target_compile_definitions(fuzz_entry PRIVATE JUMAR_FUZZ_TARGET="onnx")
endif()

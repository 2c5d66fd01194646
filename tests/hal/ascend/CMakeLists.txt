# Stand-ins for CANN, in the library layouts of 8.1 and 9.x, under <build>/cann/<version>/lib64. Never installed.
add_library(standin_machine SHARED standin/machine.cpp standin/operators.cpp standin/kernel_tables.cpp)
target_link_libraries(standin_machine PRIVATE jumar_hal)
add_library(standin_math OBJECT standin/math_api.cpp standin/layout_api.cpp)
add_library(standin_nn OBJECT standin/nn_api.cpp standin/quantized_api.cpp)
add_library(standin_cv OBJECT standin/cv_api.cpp)
add_library(standin_transformer OBJECT standin/transformer_api.cpp standin/experts_api.cpp)
add_library(standin_hccl OBJECT standin/hccl_api.cpp)
add_library(standin_hcomm OBJECT standin/hcomm_api.cpp)
foreach(part math nn cv transformer hccl hcomm)
  target_link_libraries(standin_${part} PRIVATE jumar_messages)
endforeach()
add_custom_target(standin_cann)

function(standin_library version name)
  set(target standin_${version}_${name})
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE standin_machine jumar_messages)
  target_compile_definitions(${target} PRIVATE STANDIN_VERSION=${version})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cann/${version}/lib64)
  add_dependencies(standin_cann ${target})
endfunction()

standin_library(8 ascendcl standin/runtime_api.cpp)
standin_library(8 nnopbase standin/opbase_api.cpp)
standin_library(8 opapi $<TARGET_OBJECTS:standin_math> $<TARGET_OBJECTS:standin_nn>
  $<TARGET_OBJECTS:standin_cv> $<TARGET_OBJECTS:standin_transformer>)
standin_library(8 hccl $<TARGET_OBJECTS:standin_hccl> $<TARGET_OBJECTS:standin_hcomm>)
standin_library(9 acl_rt standin/runtime_api.cpp standin/binary_api.cpp)
standin_library(9 nnopbase standin/opbase_api.cpp)
standin_library(9 opapi_math $<TARGET_OBJECTS:standin_math>)
standin_library(9 opapi_nn $<TARGET_OBJECTS:standin_nn>)
standin_library(9 opapi_cv $<TARGET_OBJECTS:standin_cv>)
standin_library(9 opapi_transformer $<TARGET_OBJECTS:standin_transformer> standin/rotary_api.cpp)
standin_library(9 hccl $<TARGET_OBJECTS:standin_hccl>)
standin_library(9 hcomm $<TARGET_OBJECTS:standin_hcomm>)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
jumar_test(test_ascend ${sources})
target_link_libraries(test_ascend PRIVATE standin_machine)
add_dependencies(test_ascend standin_cann)
if(JUMAR_SANITIZERS MATCHES undefined)
  target_compile_options(test_ascend PRIVATE -fno-sanitize=function) # as hal/ascend
endif()
target_compile_definitions(test_ascend PRIVATE STANDIN_FOLDER="${PROJECT_BINARY_DIR}/cann/9/lib64")

# tests/apps/npu_kernels runs this on each kernel that it has lowered for the CPU.
add_executable(check_generated_kernel tools/check_generated_kernel.cpp)
target_link_libraries(check_generated_kernel PRIVATE jumar_hal ${CMAKE_DL_LIBS})

# The verdicts of first-use checks stay out of the user's own cache folder.
set(own_cache XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cann/cache)
add_test(NAME test_ascend_cases COMMAND jumar_cli check tests/cases --device ascend WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(test_ascend_cases PROPERTIES
  ENVIRONMENT "JUMAR_CANN_PATH=${PROJECT_BINARY_DIR}/cann/8/lib64;${own_cache}")

# With a compiler that refuses everything, the plans are fused, and each fused kernel runs as its single calls.
add_test(NAME test_ascend_cases_fused COMMAND jumar_cli check tests/cases --device ascend
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(test_ascend_cases_fused PROPERTIES
  ENVIRONMENT "JUMAR_CANN_PATH=${PROJECT_BINARY_DIR}/cann/9/lib64;JUMAR_NPU_COMPILER=/bin/false;${own_cache}")

add_dependencies(tests_below_actors standin_cann)
function(conformance_test name)
  add_test(NAME test_hal_conformance_${name} COMMAND test_hal_conformance)
  set_tests_properties(test_hal_conformance_${name} PROPERTIES ENVIRONMENT "${ARGN};${own_cache}")
endfunction()

conformance_test(cann8 JUMAR_TEST_DEVICE=ascend JUMAR_CANN_PATH=${PROJECT_BINARY_DIR}/cann/8/lib64)
conformance_test(cann9 JUMAR_TEST_DEVICE=ascend ASCEND_HOME_PATH=${PROJECT_BINARY_DIR}/cann/9)
conformance_test(310p JUMAR_TEST_DEVICE=ascend ASCEND_HOME_PATH=${PROJECT_BINARY_DIR}/cann/9 STANDIN_SOC=Ascend310P3)

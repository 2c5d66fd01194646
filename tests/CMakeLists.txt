find_package(Catch2 3 CONFIG REQUIRED)

add_custom_target(tests_below_actors)
if(JUMAR_SANITIZERS)
  add_compile_definitions(JUMAR_SANITIZED)
endif()

# One program per folder, so that an edit relinks and reruns little: tests/hal/cpu/tile gives test_hal_cpu_tile.
# A folder with a CMakeLists.txt of its own is left to it. Headers in support/ serve them all.
function(jumar_test name)
  add_executable(${name} ${ARGN})
  string(REGEX MATCH "^test_(messages|hal|runtime)" lower_layer ${name})
  if(lower_layer)
    target_link_libraries(${name} PRIVATE jumar_${CMAKE_MATCH_1})
    add_dependencies(tests_below_actors ${name})
  else()
    target_link_libraries(${name} PRIVATE jumar_actors)
  endif()
  target_link_libraries(${name} PRIVATE Catch2::Catch2WithMain nlohmann_json::nlohmann_json)
  if(JUMAR_SANITIZERS AND name MATCHES "_allocation$")
    target_link_options(${name} PRIVATE -fno-sanitize-link-c++-runtime) # these have an operator new of their own
  endif()
  target_compile_options(${name} PRIVATE -O0) # Catch2's macros are slow to optimise
  target_compile_definitions(${name} PRIVATE JUMAR_TESTS_DIR="tests")
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

function(jumar_tests_below folder name)
  file(GLOB entries CONFIGURE_DEPENDS ${folder}/*)
  foreach(entry ${entries})
    cmake_path(GET entry FILENAME leaf)
    if(EXISTS ${entry}/CMakeLists.txt)
      add_subdirectory(${entry})
    elseif(IS_DIRECTORY ${entry} AND NOT leaf MATCHES "^(cases|__pycache__)$")
      file(GLOB sources CONFIGURE_DEPENDS ${entry}/*.cpp)
      if(sources)
        jumar_test(${name}_${leaf} ${sources})
      endif()
      jumar_tests_below(${entry} ${name}_${leaf})
    endif()
  endforeach()
endfunction()

jumar_tests_below(${CMAKE_CURRENT_SOURCE_DIR} test)
target_compile_definitions(test_runtime_passes_tune PRIVATE JUMAR_TESTS_ONEDNN=$<BOOL:${JUMAR_ONEDNN}>)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  # The planner is the same on every CPU, and its 10,000 random graphs would take much of an emulated run.
  target_compile_definitions(test_runtime_plan PRIVATE JUMAR_EMULATED)
endif()

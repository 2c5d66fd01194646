cmake_minimum_required(VERSION 3.25)
project(Jumar VERSION 0.1.0 LANGUAGES C CXX)

string(COMPARE NOTEQUAL ${PROJECT_SOURCE_DIR} ${CMAKE_SOURCE_DIR} is_subproject)
option(JUMAR_BOOTSTRAP "Build with Jumar's own toolchain and dependencies, and import the result" ${is_subproject})
if(JUMAR_BOOTSTRAP)
  include(cmake/JumarBootstrap.cmake)
  return()
endif()

option(JUMAR_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(JUMAR_WERROR "Treat warnings as errors" OFF)
set(JUMAR_SANITIZERS "" CACHE STRING "Clang's sanitizers to build with, such as address,undefined")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(JumarDependencies)
include(JumarTargets)

add_subdirectory(messages)
add_subdirectory(hal)
add_subdirectory(runtime)
add_subdirectory(actors)
add_subdirectory(apps)

if(JUMAR_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

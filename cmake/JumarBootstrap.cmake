# For FetchContent and pip. Builds Jumar with its own toolchain and dependencies, installs it under the current build
# folder and imports it from there, so that neither project's flags and libraries reach the other.
# -DJUMAR_PREFIX names a tree that is already installed.
if(NOT DEFINED CACHE{JUMAR_PREFIX})
  set(JUMAR_PREFIX ${CMAKE_CURRENT_BINARY_DIR}/jumar-installed)
  message(STATUS "Building Jumar into ${JUMAR_PREFIX}")
  execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/../scripts/install ${JUMAR_PREFIX} COMMAND_ERROR_IS_FATAL ANY)
endif()
find_package(Jumar CONFIG REQUIRED GLOBAL PATHS ${JUMAR_PREFIX} NO_DEFAULT_PATH)

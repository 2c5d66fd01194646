option(JUMAR_PYTHON "Build the Python module" ${PROJECT_IS_TOP_LEVEL})
option(JUMAR_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})

# What a host that uses jumar/actors.hpp links. JumarConfig.cmake defines the same for the installed tree.
add_library(jumar_caf_host INTERFACE)
add_library(Jumar::actors ALIAS jumar_caf_host)
target_link_libraries(jumar_caf_host INTERFACE jumar CAF::core flatbuffers::flatbuffers)
target_include_directories(jumar_caf_host SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/generated)

add_subdirectory(cli)
add_subdirectory(bindings)
if(JUMAR_PYTHON)
  add_subdirectory(python)
endif()
if(JUMAR_EXAMPLES)
  add_subdirectory(examples)
endif()
include(JumarInstall)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(jumar_cli ${sources})
set_target_properties(jumar_cli PROPERTIES OUTPUT_NAME jumar)
target_link_libraries(jumar_cli PRIVATE jumar CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
target_compile_definitions(jumar_cli PRIVATE JUMAR_VERSION="${PROJECT_VERSION}")
# The work happens in the library, and CLI11 and JSON are slow to optimise.
target_compile_options(jumar_cli PRIVATE $<$<CONFIG:Release>:-Og>)
set_source_files_properties(compare.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)

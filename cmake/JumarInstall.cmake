# The installed tree, its CMake package and the CPack archive.
include(CMakePackageConfigHelpers)
option(JUMAR_BUNDLE "Install private copies of the dependencies, so that the tree runs anywhere" ON)

set_target_properties(jumar PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(jumar PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map LINKER:--as-needed)
# A linker with a sysroot looks for the library's own dependencies only inside it.
target_link_options(jumar INTERFACE $<BUILD_INTERFACE:LINKER:--allow-shlib-undefined>)
set_target_properties(jumar_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(jumar jumar_onednn PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS jumar EXPORT Jumar LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(TARGETS jumar_onednn LIBRARY DESTINATION lib/jumar)
install(TARGETS jumar_cli RUNTIME DESTINATION bin)
file(GLOB public_folders ${PROJECT_SOURCE_DIR}/*/include/jumar)
install(DIRECTORY ${public_folders} DESTINATION include)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/messages/schema/ DESTINATION share/jumar/schemas)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION share/doc/jumar)

write_basic_package_version_file(${PROJECT_BINARY_DIR}/JumarConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT Jumar NAMESPACE Jumar:: FILE JumarTargets.cmake DESTINATION lib/cmake/Jumar)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/JumarConfig.cmake ${PROJECT_BINARY_DIR}/JumarConfigVersion.cmake
  DESTINATION lib/cmake/Jumar)

if(JUMAR_BUNDLE)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  find_program(PATCHELF patchelf REQUIRED)
  add_library(jumar_cxx_bridge OBJECT ${CMAKE_CURRENT_LIST_DIR}/bundle/cxx_bridge.cpp)
  set_target_properties(jumar_cxx_bridge PROPERTIES CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN OFF)
  add_dependencies(jumar_cli jumar_cxx_bridge)

  # A host that uses CAF must be built against the very version that Jumar runs.
  get_target_property(flatbuffers_include flatbuffers::flatbuffers INTERFACE_INCLUDE_DIRECTORIES)
  install(DIRECTORY ${CAF_INCLUDE_DIR}/caf ${flatbuffers_include}/flatbuffers ${PROJECT_BINARY_DIR}/generated/messages
    DESTINATION include/jumar-actors MESSAGE_NEVER)

  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
    \"${Python_EXECUTABLE}\" \"${CMAKE_CURRENT_LIST_DIR}/bundle/bundle.py\"
    --prefix \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\" --program \"$<TARGET_FILE:jumar_cli>\"
    --module \"$<TARGET_FILE:jumar_onednn>\"
    --bridge \"$<TARGET_OBJECTS:jumar_cxx_bridge>\" --compiler \"${CMAKE_CXX_COMPILER}\"
    --patchelf \"${PATCHELF}\" --nm \"${CMAKE_NM}\")")
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME jumar-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
include(CPack)

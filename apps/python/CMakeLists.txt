# Part of Jumar's own build, and also the whole project that pip builds.
cmake_minimum_required(VERSION 3.25)
if(SKBUILD)
  project(JumarPython LANGUAGES CXX)
  include(../../cmake/JumarBootstrap.cmake)
  add_subdirectory(../bindings bindings)
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# A wheel for Python 3.12 or later uses the stable ABI. nanobind ignores the keyword in any other build.
nanobind_add_module(jumar_python STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(jumar_python PRIVATE jumar_bindings)
target_include_directories(jumar_python SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
set_target_properties(jumar_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH $ORIGIN/lib)
if(CMAKE_CROSSCOMPILING)
  set_target_properties(jumar_python PROPERTIES SUFFIX .so) # nanobind's suffix names the build machine's CPU
endif()

if(SKBUILD)
  install(TARGETS jumar_python DESTINATION jumar)
  # conda's compiler adds its own folder to the search path, and on another machine anyone may own that folder.
  find_program(PATCHELF patchelf)
  if(PATCHELF)
    install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND \"${PATCHELF}\" --set-rpath \$ORIGIN/lib
      \"\${CMAKE_INSTALL_PREFIX}/jumar/$<TARGET_FILE_NAME:jumar_python>\")")
  endif()
  # A wheel holds no links, so the library goes in under the name that the loader looks for.
  install(FILES $<TARGET_FILE:Jumar::jumar> RENAME $<TARGET_SONAME_FILE_NAME:Jumar::jumar> DESTINATION jumar/lib)
  install(FILES $<TARGET_FILE:Jumar::onnxruntime> DESTINATION jumar/lib)
  install(DIRECTORY ${JUMAR_PREFIX}/lib/jumar DESTINATION jumar/lib)
  install(PROGRAMS ${JUMAR_PREFIX}/bin/jumar ${JUMAR_PREFIX}/bin/jumar-serve DESTINATION jumar/bin)
  install(DIRECTORY ${JUMAR_PREFIX}/share/doc/jumar/licenses DESTINATION jumar)
else()
  # PYTHONPATH=build/release/python imports the package without installing it.
  set(package ${PROJECT_BINARY_DIR}/python/jumar)
  set_target_properties(jumar_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  jumar_use_bundle(jumar_python)
  file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/jumar
    jumar/*.py jumar/*.pyi jumar/*.typed)
  foreach(source ${python_sources})
    cmake_path(GET source PARENT_PATH folder)
    file(MAKE_DIRECTORY ${package}/${folder})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/jumar/${source} ${package}/${source} SYMBOLIC)
  endforeach()
endif()

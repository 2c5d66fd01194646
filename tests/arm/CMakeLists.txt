# The Python tests of a cross build. They get a folder that looks like a native build's, but whose program starts qemu.
if(NOT CMAKE_CROSSCOMPILING_EMULATOR)
  return()
endif()
find_package(Python REQUIRED COMPONENTS Interpreter)

set(emulated ${PROJECT_BINARY_DIR}/emulated)
file(GENERATE OUTPUT ${emulated}/bin/jumar
  CONTENT "#!/bin/sh\nexec '${CMAKE_CROSSCOMPILING_EMULATOR}' '$<TARGET_FILE:jumar_cli>' \"$@\"\n"
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
# An emulated program cannot start an Arm one directly, so tests start a new Python through this.
file(GENERATE OUTPUT ${emulated}/bin/python
  CONTENT "#!/bin/sh\nexec '${CMAKE_CROSSCOMPILING_EMULATOR}' -L '$ENV{QEMU_LD_PREFIX}' '${JUMAR_ARM_PYTHON}/bin/python3.11' \"$@\"\n"
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
file(MAKE_DIRECTORY ${emulated})
foreach(entry CMakeCache.txt cann hal python)
  file(CREATE_LINK ../${entry} ${emulated}/${entry} SYMBOLIC)
endforeach()

# The last arguments are the command that starts Python.
function(emulated_test name file)
  add_test(NAME ${name} COMMAND ${ARGN} -m pytest -q -rs ${file} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "JUMAR_BUILD=${emulated};PYTHONPATH=tests/apps")
endfunction()

emulated_test(test_arm_x86_client tests/arm/test_x86_client.py ${Python_EXECUTABLE})
foreach(name ascend_cli built_instructions check cli corpus instruction_sets numpy_files)
  emulated_test(test_apps_${name} tests/apps/test_${name}.py ${Python_EXECUTABLE})
endforeach()
# These import the Python module, so Python itself runs under qemu.
foreach(name blocked_weights cluster half_precision python)
  emulated_test(test_apps_${name} tests/apps/test_${name}.py
    ${CMAKE_CROSSCOMPILING_EMULATOR} ${JUMAR_ARM_PYTHON}/bin/python3.11)
endforeach()

# Cross-builds for aarch64, with what scripts/lib/arm.sh installs. The tests run under qemu.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)

set(JUMAR_DEPS $ENV{JUMAR_DEPS} CACHE PATH "The folder of installed dependencies")
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES JUMAR_DEPS)
set(JUMAR_HOST_ENV ${JUMAR_DEPS}/env)
set(JUMAR_ARM_TOOLS ${JUMAR_DEPS}/arm/tools/bin)
set(JUMAR_ARM_CONDA ${JUMAR_DEPS}/arm/libraries)
set(JUMAR_ARM_DEBIAN ${JUMAR_DEPS}/arm/debian/usr)
set(JUMAR_ARM_PYTHON ${JUMAR_DEPS}/arm/python)

set(CMAKE_C_COMPILER ${JUMAR_ARM_TOOLS}/aarch64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${JUMAR_ARM_TOOLS}/aarch64-conda-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR ${JUMAR_ARM_TOOLS}/qemu-execve-aarch64)

# The host's environment comes last. It supplies the libraries that are only headers.
set(CMAKE_PREFIX_PATH ${CMAKE_CURRENT_LIST_DIR} ${JUMAR_ARM_CONDA} ${JUMAR_ARM_DEBIAN} ${JUMAR_HOST_ENV})
set(CMAKE_CXX_FLAGS_INIT
  "-isystem ${JUMAR_ARM_CONDA}/include -isystem ${JUMAR_ARM_DEBIAN}/include -idirafter ${JUMAR_HOST_ENV}/include")
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-B${JUMAR_HOST_ENV}/libexec/mold -Wl,-rpath,${JUMAR_ARM_CONDA}/lib")
endforeach()

# The host's Python runs the build's scripts.
set(Python_INCLUDE_DIR ${JUMAR_ARM_PYTHON}/include/python3.11)

set(CMAKE_PROJECT_Jumar_INCLUDE ${CMAKE_CURRENT_LIST_DIR}/QuickBuild.cmake)

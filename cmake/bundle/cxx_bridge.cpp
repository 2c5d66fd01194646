// What a newer compiler's code needs from libstdc++ beyond GCC 12's. With these, the installed libraries run on the
// system's own libstdc++, and a process never holds two. bundle.py fails to link if one is missing.

#include <cxxabi.h>

#include <exception>
#include <ios>
#include <string>

template class std::basic_string<char>;
#if _GLIBCXX_RELEASE >= 15
template void std::string::_M_construct<true>(const char*, size_t);
template void std::string::_M_construct<false>(const char*, size_t);
#endif

extern "C" void __cxa_call_terminate(void* exception) noexcept {
  if (exception) abi::__cxa_begin_catch(exception);
  std::terminate();
}

// Newer headers only refer to this function, and rely on the library to have made the standard streams.
extern "C" void _ZSt21ios_base_library_initv() {}
static const std::ios_base::Init kStreams;

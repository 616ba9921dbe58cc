project('weft', 'cpp', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'c_std=gnu11', 'warning_level=2', 'optimization=2', 'debug=false',
    'pkgconfig.relocatable=true'])

cxx = meson.get_compiler('cpp')
add_project_arguments(
  '-DWEFT_VERSION="@0@"'.format(meson.project_version()),
  # Designated initialisers leave the other members at their defaults on purpose.
  '-Wno-missing-field-initializers',
  # Only what is marked for export leaves a library that is loaded into a user's process.
  '-fvisibility=hidden',
  language: ['c', 'cpp'])
# Debian 13's Meson turns libstdc++'s assertions on. They slow the data path, and tie the shim to that library.
add_project_arguments('-fvisibility-inlines-hidden', '-U_GLIBCXX_ASSERTIONS', language: 'cpp')
if cxx.get_id() == 'clang'
  # It takes std::byte's shift for a stream's.
  add_project_arguments('-Wno-overloaded-shift-op-parentheses', language: 'cpp')
endif

# Most of a compiler's time goes into headers, so the C++ sources of a target are compiled a dozen at a time.
# Names in their unnamed namespaces must therefore differ.
joined = ['unity=on', 'unity_size=12']
# Code that runs once for each command is not worth the time that optimising it takes.
joined_for_quick_build = joined + ['optimization=g']
# GCC warns of a type from an unnamed namespace in any file that is included.
add_project_arguments(cxx.get_supported_arguments('-Wno-subobject-linkage'), language: 'cpp')

root_include = include_directories('.')
if get_option('self_contained')
  subdir('tools/package')
endif
fmt = dependency('fmt')
# <fmt/core.h> is the light way to fmt::format in fmt 9. Later releases give it only on request.
if fmt.version().version_compare('>=11')
  add_project_arguments('-DFMT_DEPRECATED_HEAVY_CORE', language: 'cpp')
endif
isal = dependency('libisal')
liburing = dependency('liburing')
threads = dependency('threads')
# Before glibc 2.34, these are libraries of their own.
libc = [threads, cxx.find_library('dl'), cxx.find_library('rt')]
ibverbs = dependency('libibverbs')
rdmacm = dependency('librdmacm')
# The provider binds to whichever libibverbs loads it, so it takes the headers alone.
verbs_headers = ibverbs.partial_dependency(compile_args: true, includes: true)

subdir('core')
subdir('mpa')
subdir('ddp_rdmap')
subdir('roce')
subdir('transport')
subdir('trace')
subdir('provider')
subdir('tools')
if get_option('tests')
  subdir('examples')
  subdir('tools/soak')
  subdir('tests')
endif

# For the tarball, whose libraries toolchain.py puts on the compiler's paths. Most are linked statically, and hidden.
add_project_link_arguments('-static-libstdc++', '-Wl,--gc-sections', '-Wl,--exclude-libs,ALL', language: 'cpp')

# GCC 14 finds false faults in fmt 9. nothrow_new goes with fmt because everything links that.
meson.override_dependency('fmt', declare_dependency(version: '9.1.0',
  link_with: [static_library('static_fmt', 'static_fmt.cpp', cpp_args: '-w'), static_library('nothrow_new', 'nothrow_new.cpp')]))
meson.override_dependency('libdpdk', dependency('', required: false))
meson.override_dependency('tomlplusplus', declare_dependency(
  # Its assertions fail on some malformed files, which it goes on to refuse. Debian's library has none.
  compile_args: ['-DTOML_HEADER_ONLY=1', '-DTOML_ASSERT(x)=static_assert(true)']))
meson.override_dependency('libpcap', declare_dependency(
  link_with: static_library('pcap_without_dbus', 'pcap_without_dbus.c'),
  link_args: ['-Wl,--undefined=dbus_create', '-l:libpcap.a']))
foreach name, libraries : {
  'CLI11': [], 'libdw': [], 'libibverbs': ['-libverbs'], 'libisal': ['-lisal'], 'librdmacm': ['-lrdmacm', '-libverbs'],
  'liburing': ['-l:liburing.a'], 'zlib': ['-l:libz.a'],
  'libsodium': ['-l:libsodium.a']}
  meson.override_dependency(name, declare_dependency(link_args: libraries))
endforeach
meson.override_dependency('gtest', declare_dependency(link_args: '-l:libgtest_main.a'))
meson.override_dependency('gmock', declare_dependency(link_whole: static_library('old_glibc', 'gtest_on_old_glibc.c'),
  link_args: ['-l:libgmock.a', '-l:libgtest.a']))

executable('talker', 'talker.c', include_directories: root_include, link_with: example_support,
  dependencies: [ibverbs, rdmacm, weftdv])

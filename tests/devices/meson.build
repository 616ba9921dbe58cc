executable('ask', 'ask.c', include_directories: root_include, dependencies: [rdmacm, ibverbs])

executable('talker', 'talker.c', dependencies: [ibverbs, rdmacm, weftdv])

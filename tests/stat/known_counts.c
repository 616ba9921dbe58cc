/* Moves known amounts between two QPs. Then each line of input is a command, which it answers with "done N".
 */
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../check/pair.h"

static void repeat(struct pair* pair, int times, enum ibv_wr_opcode opcode, uint32_t length) {
    while (times-- != 0) MUST(run(pair, opcode, piece(pair->a.mr, length)) == IBV_WC_SUCCESS);
}

static void move_known_amounts(struct pair* pair) {
    for (int i = 0; i < 8; ++i) post_receive(pair->b.qp, piece(pair->b.mr, 4096));
    repeat(pair, 5, IBV_WR_SEND, 100);
    repeat(pair, 3, IBV_WR_RDMA_WRITE, 70000);
    repeat(pair, 4, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    repeat(pair, 2, IBV_WR_RDMA_READ, 9000);
    MUST(await(pair->b.cq) == IBV_WC_SUCCESS);
}

static void write_unsignaled(struct pair* pair) {
    MUST(post(pair->a.qp, IBV_WR_RDMA_WRITE, 0, piece(pair->a.mr, 1), (uintptr_t)pair->b.memory,
              pair->b.mr->rkey) == 0);
}

static void write_until_told(struct pair* pair) {
    while (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 1) == 0)
        repeat(pair, 1, IBV_WR_RDMA_WRITE, 1000);
}

static void run_child(bool is_busy) {
    const pid_t child = fork();
    if (child == 0 && is_busy) {
        struct pair own = open_pair(64, false);
        repeat(&own, 1, IBV_WR_RDMA_READ, 77);
    }
    if (child == 0) exit(0);
    int status = 0;
    MUST(waitpid(child, &status, 0) == child && status == 0);
}

static void* await_end_of_input(void* unused) {
    while (getchar() != EOF) continue;
    return unused;
}

static void end_main_thread(void) {
    pthread_t heir;
    MUST(pthread_create(&heir, NULL, await_end_of_input, NULL) == 0);
    pthread_exit(NULL);
}

int main(void) {
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IONBF, 0);
    struct pair pair = open_pair(64, false);
    move_known_amounts(&pair);
    char line[32];
    for (int done = 0; printf("done %d\n", done) > 0 && fgets(line, sizeof line, stdin) != NULL; ++done) {
        if (strcmp(line, "unsignaled\n") == 0) write_unsignaled(&pair);
        if (strcmp(line, "stream\n") == 0) write_until_told(&pair);
        if (strcmp(line, "fail\n") == 0)
            MUST(run(&pair, IBV_WR_RDMA_WRITE, (struct ibv_sge){0, 1, 0}) != IBV_WC_SUCCESS);
        if (strcmp(line, "close\n") == 0) close_pair(&pair);
        if (strcmp(line, "chdir\n") == 0) MUST(chdir("/") == 0);
        if (strcmp(line, "idle child\n") == 0) run_child(false);
        if (strcmp(line, "busy child\n") == 0) run_child(true);
        if (strcmp(line, "end main\n") == 0) end_main_thread();
    }
    return 0;
}

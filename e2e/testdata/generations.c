// Holds memory of every kind, and knows what each page should contain. For each seed that is written to /tmp/ask,
// it checks all of it, changes it at random, checks it again, and writes "ok" or the first fault to /tmp/answer.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, WORDS = PAGE / 8, BIG = 16384, SMALL = 1024, WRITERS = 4, FILE_TAG = 77 };
enum { ANONYMOUS, BREAK, PRIVATE_FILE, SHARED, SYSTEM_V, REGIONS };

// A page's tag determines its contents. The tag 0 means zeros.
static struct region {
  const char *name;
  int pages;
  uint64_t *base;
  uint32_t tags[BIG];
} regions[REGIONS] = {
    {"anonymous", BIG}, {"break", SMALL}, {"private file", SMALL}, {"shared", SMALL}, {"System V", SMALL},
};

static char fault[200];
static unsigned seed;
static sigjmp_buf after_segv;

static void expect(int holds, const char *what) {
  if (!holds && !*fault) snprintf(fault, sizeof fault, "%s", what);
}

static int below(int limit) { return rand_r(&seed) % limit; }
static uint64_t *page(struct region *r, int number) { return r->base + (size_t)number * WORDS; }
static uint64_t word(uint32_t tag, int index) { return tag * (0x9e3779b97f4a7c15 + 2 * index); }

static void fill(uint64_t *words, uint32_t tag) {
  for (int i = 0; i < WORDS; i++) words[i] = word(tag, i);
}

static void put(struct region *r, int first, int count, uint32_t tag) {
  for (int number = first; number < first + count; number++) fill(page(r, number), r->tags[number] = tag + number);
}

static void check(const char *when, int count) {
  for (struct region *r = regions; r < regions + count; r++)
    for (int number = 0; number < r->pages; number++)
      for (int i = 0; i < WORDS && !*fault; i++)
        if (page(r, number)[i] != word(r->tags[number], i))
          snprintf(fault, sizeof fault, "%s, word %d of page %d of the %s memory is wrong", when, i, number, r->name);
}

// Another thread sleeps on a futex in the middle of a large buffer, with a deep stack.
static uint32_t *turn;

static void *sleeper(void *unused) {
  volatile uint64_t stack[64 * WORDS];
  for (int i = 0; i < 64 * WORDS; i++) stack[i] = word(5, i);
  for (;;) {
    while (__atomic_load_n(turn, __ATOMIC_SEQ_CST) == 0) syscall(SYS_futex, turn, FUTEX_WAIT_PRIVATE, 0, 0, 0, 0);
    for (int i = 0; i < 64 * WORDS; i++) expect(stack[i] == word(5, i), "a sleeping thread's stack is wrong");
    __atomic_store_n(turn, 0, __ATOMIC_SEQ_CST);
  }
  return unused;
}

static void wake_sleeper(void) {
  __atomic_store_n(turn, 1, __ATOMIC_SEQ_CST);
  syscall(SYS_futex, turn, FUTEX_WAKE_PRIVATE, 1, 0, 0, 0);
  for (int tries = 0; tries < 60000 && __atomic_load_n(turn, __ATOMIC_SEQ_CST); tries++) usleep(1000);
  expect(!*turn, "a futex did not wake its thread");
}

// Threads race to make the first write to the same pages.
static uint64_t *counters;

static void *count(void *unused) {
  for (int number = 0; number < SMALL; number++) __atomic_fetch_add(counters + number * WORDS, 1, __ATOMIC_SEQ_CST);
  return unused;
}

static void race(void) {
  uint64_t before = *counters;
  pthread_t writers[WRITERS];
  for (int i = 0; i < WRITERS; i++) pthread_create(writers + i, 0, count, 0);
  for (int i = 0; i < WRITERS; i++) pthread_join(writers[i], 0);
  for (int number = 0; number < SMALL; number++)
    expect(counters[number * WORDS] == before + WRITERS, "a racing write was lost");
}

static void discard(struct region *r, int first, int count, uint32_t tag) {
  expect(!madvise(page(r, first), (size_t)count * PAGE, MADV_DONTNEED), "madvise failed");
  for (int number = first; number < first + count; number++) r->tags[number] = tag;
}

// Cuts off the end, and moves the rest to a place where it has its old size again.
static void move(struct region *r, int cut) {
  size_t size = (size_t)r->pages * PAGE, kept = size - (size_t)cut * PAGE;
  void *place = mmap(0, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  r->base = mremap(mremap(r->base, size, kept, 0), kept, size, MREMAP_MAYMOVE | MREMAP_FIXED, place);
  if (r->base != place) abort();
  memset(r->tags + r->pages - cut, 0, cut * sizeof *r->tags);
}

static void shrink_and_grow(struct region *r, int cut) {
  expect(sbrk(0) == page(r, r->pages) && !brk(page(r, r->pages - cut)) && !brk(page(r, r->pages)), "brk failed");
  memset(r->tags + r->pages - cut, 0, cut * sizeof *r->tags);
}

static void on_segv(int number) { siglongjmp(after_segv, number); }

static void protect(struct region *r, int first) {
  mprotect(page(r, first), 8 * PAGE, PROT_READ);
  signal(SIGSEGV, on_segv);
  if (!sigsetjmp(after_segv, 1)) {
    *(volatile uint64_t *)page(r, first + 1) = 1;
    expect(0, "a read-only page took a write");
  }
  signal(SIGSEGV, SIG_DFL);
  mprotect(page(r, first), 8 * PAGE, PROT_READ | PROT_WRITE);
  put(r, first + 2, 1, seed);
}

// The kernel itself reads one page and writes others.
static void copy_by_kernel(struct region *r, int from, int to) {
  int ends[2];
  expect(!pipe(ends) && write(ends[1], page(r, from), PAGE) == PAGE && read(ends[0], page(r, to), PAGE) == PAGE, "a pipe failed");
  close(ends[0]);
  close(ends[1]);
  r->tags[to] = r->tags[from];
  struct iovec source = {page(r, to), PAGE}, target = {page(r, to + 1), PAGE};
  expect(process_vm_writev(getpid(), &source, 1, &target, 1, 0) == PAGE, "process_vm_writev failed");
  r->tags[to + 1] = r->tags[to];
}

// A child lives through the next save. It must then see the private memory as it was at the fork.
static void replace_child(void) {
  static int release = -1;
  int ends[2], status;
  if (release >= 0) expect(!close(release) && wait(&status) > 0 && status == 0, "a child's memory is wrong");
  if (pipe(ends)) abort();
  if (fork() == 0) {
    close(ends[1]);
    put(regions, below(BIG - 64), 64, seed);
    while (read(ends[0], &status, 1) > 0) continue;
    check("in a child", SHARED);
    put(regions, 0, SMALL, seed);
    _exit(*fault != 0);
  }
  close(ends[0]);
  release = ends[1];
}

static void change(void) {
  wake_sleeper();
  race();
  for (struct region *r = regions; r < regions + REGIONS; r++)
    for (int i = 0; i < 20; i++) put(r, below(r->pages - 8), 1 + below(8), seed);
  put(regions, below(BIG - SMALL), below(SMALL), seed);
  discard(regions, below(BIG - 600), 1 + below(600), 0);
  discard(regions + PRIVATE_FILE, below(SMALL - 16), 1 + below(16), FILE_TAG);
  protect(regions, below(BIG - 8));
  copy_by_kernel(regions, below(BIG), below(BIG - 1));
  move(regions, 1 + below(100));
  shrink_and_grow(regions + BREAK, 1 + below(100));
  replace_child();
}

static void *map(int pages, int flags, int fd) { return mmap(0, (size_t)pages * PAGE, PROT_READ | PROT_WRITE, flags, fd, 0); }

static void set_up(void) {
  uint64_t words[WORDS];
  int file = open("/tmp/mapped", O_RDWR | O_CREAT, 0600);
  fill(words, FILE_TAG);
  for (int number = 0; number < SMALL; number++) expect(write(file, words, PAGE) == PAGE, "write failed");
  turn = (uint32_t *)memset(map(SMALL, MAP_PRIVATE | MAP_ANONYMOUS, -1), 1, SMALL * PAGE) + SMALL * PAGE / 8;
  *turn = 0;
  counters = memset(map(SMALL, MAP_PRIVATE | MAP_ANONYMOUS, -1), 1, SMALL * PAGE);
  pthread_t thread;
  pthread_create(&thread, 0, sleeper, 0);
  race(); // From here on, malloc has what it needs and leaves the break alone.
  regions[ANONYMOUS].base = map(BIG, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  sbrk(PAGE - (uintptr_t)sbrk(0) % PAGE);
  regions[BREAK].base = sbrk(SMALL * PAGE);
  regions[PRIVATE_FILE].base = map(SMALL, MAP_PRIVATE, file);
  regions[SHARED].base = map(SMALL, MAP_SHARED | MAP_ANONYMOUS, -1);
  regions[SYSTEM_V].base = shmat(shmget(IPC_PRIVATE, SMALL * PAGE, 0600), 0, 0);
  for (struct region *r = regions; r < regions + REGIONS; r++) put(r, 0, r->pages, 1000);
}

int main(void) {
  if (mkfifo("/tmp/ask", 0600) || mkfifo("/tmp/answer", 0600) || daemon(1, 0)) return 1;
  set_up();
  int ask = open("/tmp/ask", O_RDWR), answer = open("/tmp/answer", O_RDWR);
  for (char line[32] = {0}; read(ask, line, sizeof line - 1) > 0; memset(line, 0, sizeof line)) {
    seed = atoi(line);
    check("before a change", REGIONS);
    change();
    check("after a change", REGIONS);
    const char *result = *fault ? fault : "ok";
    if (write(answer, result, strlen(result)) < 0 || write(answer, "\n", 1) < 0) return 1;
  }
}

// Asks llama.cpp, through its public header, for what tools/llama/compare.R checks. Output is binary, on stdout.
//
//   peer tokenize MODEL < TEXTS        For each text, which a zero byte ends: the count of its tokens, and the tokens.
//   peer generate MODEL STEPS TOKEN... The logits at each step of greedy generation from that prompt.

#define _POSIX_C_SOURCE 200809L
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TOKENS = 1 << 16 };
static llama_token tokens[MAX_TOKENS];

static void log_errors(enum ggml_log_level level, const char *text, void *unused) {
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

static int tokenize(const struct llama_vocab *vocab) {
    char *text = NULL;
    size_t room = 0;
    while (getdelim(&text, &room, 0, stdin) > 0) {
        int32_t count = llama_tokenize(vocab, text, strlen(text), tokens, MAX_TOKENS, true, false);
        if (count < 0) return 1;
        fwrite(&count, sizeof count, 1, stdout);
        fwrite(tokens, sizeof *tokens, count, stdout);
    }
    return 0;
}

static int generate(struct llama_model *model, int steps, int count) {
    struct llama_context_params settings = llama_context_default_params();
    settings.n_threads = settings.n_threads_batch = 1;
    // Its fused attention sums in F16 on the CPU, so the plain one is the better reference.
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    settings.op_offload = false;
    struct llama_context *context = llama_init_from_model(model, settings);
    int size = llama_vocab_n_tokens(llama_model_get_vocab(model));
    for (int step = 0; step < steps; step++, count = 1) {
        if (!context || llama_decode(context, llama_batch_get_one(tokens, count))) return 1;
        const float *logits = llama_get_logits_ith(context, -1);
        fwrite(logits, sizeof *logits, size, stdout);
        tokens[0] = 0;
        for (int token = 1; token < size; token++) {
            if (logits[token] > logits[tokens[0]]) tokens[0] = token;
        }
    }
    return 0;
}

int main(int count, char **arguments) {
    if (count < 3) return 2;
    llama_log_set(log_errors, NULL);
    llama_backend_init();
    struct llama_model_params settings = llama_model_default_params();
    settings.n_gpu_layers = 0;
    settings.vocab_only = strcmp(arguments[1], "tokenize") == 0;
    struct llama_model *model = llama_model_load_from_file(arguments[2], settings);
    if (!model) return 1;
    if (settings.vocab_only) return tokenize(llama_model_get_vocab(model));
    for (int index = 4; index < count; index++) tokens[index - 4] = atoi(arguments[index]);
    return count > 4 ? generate(model, atoi(arguments[3]), count - 4) : 2;
}

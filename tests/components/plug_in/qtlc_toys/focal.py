from qtlc.components import ClassLoss, NotNegative


class Focal(ClassLoss):
    """Cross-entropy that gives less weight to samples that are already classified well."""

    word = "focal"

    gamma: NotNegative = 2.0

    def per_item(self, logits, labels):
        log_probabilities = logits.log_softmax(1).gather(1, labels[:, None])[:, 0]
        return -((1 - log_probabilities.exp()) ** self.gamma) * log_probabilities

"""The grammar of QTL, installed as `qtlc.grammar`."""
